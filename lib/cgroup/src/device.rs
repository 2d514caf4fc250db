//! Identifies a device by its numbers.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::ensure;
use nix::sys::stat::{major, minor};

/// The kernel denies a device by its major and minor numbers, whatever path it is opened through.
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

/// Returns an error if `file` is not a device that a cgroup can deny.
pub fn check_deniable(file: &Path) -> anyhow::Result<()> {
    Device::of(file).map(drop)
}
