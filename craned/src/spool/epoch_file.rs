//! The file that says which store the node's steps belong to.
//!
//! A wrong store would end every step, and a wrong epoch could refuse every controller. So the record
//! is written twice over, and damage shows as a difference. Protobuf reads two copies as one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crane_model::wire::StoreEpoch;
use crane_process::free_name;
use crane_protos::{Message, replace_file};
use nix::libc;

use super::damage::{self, at};

/// The default, which stands for an unknown store, if the file is missing or damaged.
pub(super) fn read(path: &Path) -> StoreEpoch {
    damage::read(path, decode).inspect_err(damage::log).ok().flatten().unwrap_or_default()
}

/// Earlier releases wrote one copy.
fn decode(bytes: &[u8]) -> Option<StoreEpoch> {
    let epoch = StoreEpoch::from_bytes(bytes).ok().filter(|epoch| epoch.store != 0)?;
    let copy = epoch.to_bytes();
    (bytes == copy || bytes == copy.repeat(2)).then_some(epoch)
}

/// On a full disk, this overwrites the old file in place, which needs no more space. Otherwise the
/// node could not connect, and its running jobs would be lost.
pub(super) fn write(path: &Path, epoch: StoreEpoch) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
        damage::set_aside(path, "is not a regular file")?;
    }
    let bytes = epoch.to_bytes().repeat(2);
    let overwrite = |error| {
        free_name(&path.with_extension("new")).ok();
        // A job may have put a FIFO there since the check.
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
        let mut file =
            File::options().write(true).custom_flags(flags).open(path).map_err(|_| error)?;
        file.write_all(&bytes)?;
        file.set_len(bytes.len() as u64)
    };
    replace_file(path, &bytes).or_else(overwrite).map_err(at(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EPOCH: StoreEpoch = StoreEpoch { store: 0x1234_5678_9abc_def0, epoch: 300 };

    #[test]
    fn each_release_reads_the_others_file() {
        assert_eq!(decode(&EPOCH.to_bytes()), Some(EPOCH));
        assert_eq!(StoreEpoch::from_bytes(&EPOCH.to_bytes().repeat(2)).unwrap(), EPOCH);
    }

    #[test]
    fn a_change_of_any_bit_is_noticed() {
        let good = EPOCH.to_bytes().repeat(2);
        assert_eq!(decode(&good), Some(EPOCH));
        for bit in 0..good.len() * 8 {
            let mut bytes = good.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(decode(&bytes), None, "bit {bit}");
        }
    }
}
