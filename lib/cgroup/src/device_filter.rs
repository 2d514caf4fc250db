//! Denies a cgroup access to devices.

use std::path::Path;

use anyhow::Context;
use cgroups_rs::fs::devices::{DevicePermissions, DeviceType, DevicesController};

use crate::bpf;
use crate::device::Device;

pub(crate) fn deny(group: &Path, is_v2: bool, devices: &[Device]) -> anyhow::Result<()> {
    if is_v2 {
        return bpf::deny(group, devices).context("cannot attach a BPF program");
    }
    let controller = DevicesController::new(group.into(), Default::default());
    for Device { is_block, major, minor } in devices {
        let kind = if *is_block { DeviceType::Block } else { DeviceType::Char };
        controller.deny_device(kind, *major as i64, *minor as i64, &DevicePermissions::all())?;
    }
    Ok(())
}
