//! Reads the options that ask for devices.

use crane_model::resources::GresRequest;
use crane_model::text::Invalid;

use super::Request;

/// `--gres` replaces an earlier `--gres`. It replaces `--gpus-per-node` only if it names GPUs too.
pub(super) fn set_gres(request: &mut Request, text: &str) -> Result<(), Invalid> {
    let requests = GresRequest::parse_gres(text)?;
    request.has_gpus_per_node &= !requests.iter().any(GresRequest::is_for_gpus);
    request.spec.gres.per_node.retain(|gres| request.has_gpus_per_node && gres.is_for_gpus());
    request.spec.gres.per_node.extend(requests);
    Ok(())
}

pub(super) fn set_gpus_per_node(request: &mut Request, text: &str) -> Result<(), Invalid> {
    request.spec.gres.per_node.retain(|gres| !gres.is_for_gpus());
    request.spec.gres.per_node.extend(GresRequest::parse_gpus(text)?);
    request.has_gpus_per_node = true;
    Ok(())
}

pub(super) fn of_one_type(text: &str) -> Result<Option<GresRequest>, Invalid> {
    let mut requests = GresRequest::parse_gpus(text)?;
    if requests.len() > 1 {
        return Err(Invalid("there is more than one type (try --gpus-per-node)".to_owned()));
    }
    Ok(requests.pop())
}
