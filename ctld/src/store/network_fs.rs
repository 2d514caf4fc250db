//! Recognizes network file systems, on which SQLite's write-ahead log (WAL) is not safe: its index
//! is a file that every connection maps into memory.

use std::path::Path;

use nix::sys::statfs::statfs;

/// By the number that `statfs` gives. It cannot tell sshfs or GlusterFS from a local FUSE file system.
const NAMES: [(u32, &str); 17] = [
    (0x6969, "NFS"),
    (0x517b, "SMB"),
    (0xff53_4d42, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
    (0x00c3_6400, "CephFS"),
    (0xaad7_aaea, "PanFS"),
    (0x2003_0528, "OrangeFS"),
    (0x1803_1977, "WekaFS"),
    (0x0116_1970, "GFS2"),
    (0x7461_636f, "OCFS2"),
    (0x5346_414f, "AFS"),
    (0x6b41_4653, "AFS"),
    (0x0102_1997, "9p"),
    (0x6573_5546, "FUSE"),
];

/// The name of the network file system that this existing file is on, if it is on one.
pub(super) fn name(file: &Path) -> Option<&'static str> {
    let kind = statfs(file).ok()?.filesystem_type().0 as u32;
    NAMES.iter().find(|(number, _)| *number == kind).map(|(_, name)| *name)
}
