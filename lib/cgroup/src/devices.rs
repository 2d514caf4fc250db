//! Keeps a group from opening devices.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, ensure};
use cgroups_rs::fs::devices::{DevicePermissions, DeviceType, DevicesController};
use nix::sys::stat::{major, minor};

use crate::bpf;

/// The kernel denies a device by its numbers, under whatever name it is opened.
pub(crate) struct Device {
    pub is_block: bool,
    pub major: u64,
    pub minor: u64,
}

impl Device {
    pub(crate) fn of(file: &Path) -> anyhow::Result<Self> {
        let metadata = file.metadata()?;
        let (kind, number) = (metadata.file_type(), metadata.rdev());
        ensure!(kind.is_char_device() || kind.is_block_device(), "it is not a device");
        Ok(Self { is_block: kind.is_block_device(), major: major(number), minor: minor(number) })
    }
}

/// Fails, saying why, for a file that no step could be denied.
pub fn check_deniable(file: &Path) -> anyhow::Result<()> {
    Device::of(file).map(drop)
}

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
