//! The BPF program that denies devices on cgroups v2, which has no files for that.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::errno::Errno;
use nix::libc;

use crate::device::Device;

// From linux/bpf.h.
const PROG_LOAD: i32 = 5;
const PROG_ATTACH: i32 = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
/// Programs attached to ancestor and descendant cgroups also run, and any of them can deny access.
const ALLOW_MULTI: u32 = 2;
const DEV_BLOCK: i32 = 1;
const DEV_CHAR: i32 = 2;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const SKIP_UNLESS_EQUAL: u8 = 0x55;
const SET: u8 = 0xb7;
const EXIT: u8 = 0x95;

// Registers.
const ALLOWED: u8 = 0;
const REQUEST: u8 = 1;
const KIND: u8 = 2;
const MAJOR: u8 = 3;
const MINOR: u8 = 4;

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: i32,
}

/// The leading fields of `bpf_attr` for each command. The kernel takes the rest as zero.
#[repr(C)]
struct Load {
    kind: u32,
    length: u32,
    instructions: u64,
    license: u64,
}

#[repr(C)]
struct Attach {
    group: RawFd,
    program: RawFd,
    hook: u32,
    flags: u32,
}

/// The program stays attached until the group is removed.
pub(crate) fn deny(group: &Path, devices: &[Device]) -> io::Result<()> {
    let instructions = assemble(devices);
    let load = Load {
        kind: PROG_TYPE_CGROUP_DEVICE,
        length: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: c"MIT".as_ptr() as u64,
    };
    // SAFETY: both pointers in `load` outlive the call, which returns a new descriptor.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &load)?) };
    let group = File::open(group)?;
    let attach = Attach {
        group: group.as_raw_fd(),
        program: program.as_raw_fd(),
        hook: ATTACH_CGROUP_DEVICE,
        flags: ALLOW_MULTI,
    };
    // SAFETY: `attach` holds no pointer.
    unsafe { bpf(PROG_ATTACH, &attach) }.map(drop)
}

fn assemble(devices: &[Device]) -> Vec<Instruction> {
    let op = |code, target: u8, source: u8, offset, value| {
        let registers = if cfg!(target_endian = "little") {
            source << 4 | target
        } else {
            target << 4 | source
        };
        Instruction { code, registers, offset, value }
    };
    let answer = |allowed: bool| [op(SET, ALLOWED, 0, 0, allowed.into()), op(EXIT, 0, 0, 0, 0)];
    // The request is three 32-bit words: access type and device kind, major number, minor number.
    // The kind is the low 16 bits of the first.
    let mut program = vec![
        op(LOAD_WORD, KIND, REQUEST, 0, 0),
        op(AND, KIND, 0, 0, 0xffff),
        op(LOAD_WORD, MAJOR, REQUEST, 4, 0),
        op(LOAD_WORD, MINOR, REQUEST, 8, 0),
    ];
    for device in devices {
        program.extend([
            op(SKIP_UNLESS_EQUAL, KIND, 0, 4, if device.is_block { DEV_BLOCK } else { DEV_CHAR }),
            op(SKIP_UNLESS_EQUAL, MAJOR, 0, 3, device.major as i32),
            op(SKIP_UNLESS_EQUAL, MINOR, 0, 2, device.minor as i32),
        ]);
        program.extend(answer(false));
    }
    program.extend(answer(true));
    program
}

/// # Safety
///
/// `attributes` must be what `command` takes, and any pointer in it must be valid.
unsafe fn bpf<T>(command: i32, attributes: &T) -> io::Result<RawFd> {
    // SAFETY: the kernel reads only `size_of::<T>()` bytes, and the caller guarantees that they are
    // valid.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) };
    Ok(Errno::result(result)? as RawFd)
}
