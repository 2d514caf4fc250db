//! Reads the options that ask for devices.

use crane_model::{Invalid, Want};

use super::Request;

/// `--gres` replaces an earlier one, and replaces `--gpus-per-node` only if it names GPUs too.
pub(super) fn set_gres(request: &mut Request, text: &str) -> Result<(), Invalid> {
    let wants = Want::parse_gres(text)?;
    request.has_gpus_per_node &= !wants.iter().any(Want::is_for_gpus);
    request.spec.gres.per_node.retain(|want| request.has_gpus_per_node && want.is_for_gpus());
    request.spec.gres.per_node.extend(wants);
    Ok(())
}

pub(super) fn set_gpus_per_node(request: &mut Request, text: &str) -> Result<(), Invalid> {
    request.spec.gres.per_node.retain(|want| !want.is_for_gpus());
    request.spec.gres.per_node.extend(Want::parse_gpus(text)?);
    request.has_gpus_per_node = true;
    Ok(())
}

pub(super) fn of_one_type(text: &str) -> Result<Option<Want>, Invalid> {
    let mut wants = Want::parse_gpus(text)?;
    if wants.len() > 1 {
        return Err(Invalid("there is more than one type (try --gpus-per-node)".to_owned()));
    }
    Ok(wants.pop())
}
