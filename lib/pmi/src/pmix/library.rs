//! Bindings to the part of libpmix's server interface that Crane uses. The library, version 4 or
//! later, is loaded at run time.
//!
//! Every signature and constant here is from the PMIx standard. The server lives as long as its step,
//! so what the library allocates for the setup is never freed.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::ptr::{null, null_mut};

use anyhow::{Result, bail, ensure};
use nix::libc;
use nix::unistd::{getgid, getuid};

const OPERATION_SUCCEEDED: c_int = -157;
const NOT_SUPPORTED: c_int = -47;
const EVERY_RANK: u32 = u32::MAX - 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;
const REGEX: u16 = 49;

#[repr(C)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Array {
    kind: u16,
    length: usize,
    items: *mut c_void,
}

/// `pmix_server_module_t`, the callbacks that the library calls. Every entry after the first four
/// is null, with room for however many the library's version has.
#[repr(C)]
struct Module {
    connected_and_finalized: [usize; 2],
    abort: unsafe extern "C" fn(
        *const Proc,
        *mut c_void,
        c_int,
        *const c_char,
        *const Proc,
        usize,
        Option<Done>,
        *mut c_void,
    ) -> c_int,
    fence: unsafe extern "C" fn(
        *const Proc,
        usize,
        *const c_void,
        usize,
        *const u8,
        usize,
        Fenced,
        *mut c_void,
    ) -> c_int,
    absent: [usize; 64],
}

type Done = unsafe extern "C" fn(c_int, *mut c_void);
type Release = unsafe extern "C" fn(*mut c_void);
type Fenced = unsafe extern "C" fn(c_int, *const u8, usize, *mut c_void, Release, *mut c_void);

pub(super) enum Value<'a> {
    Text(&'a CStr),
    Count(u32),
    /// Names, separated by commas.
    NodeMap(&'a CStr),
    /// The ranks of each node, separated by commas, and the nodes by semicolons.
    RankMap(&'a CStr),
}

/// Callbacks, which the library calls from its own thread.
pub(super) trait Host {
    fn fence(data: Vec<u8>, fence: Fence);
    fn abort(rank: u32, code: i32, why: String);
}

/// A fence that this node's ranks wait at.
pub(super) struct Fence(Fenced, usize);

impl Fence {
    pub(super) fn pass(self, shared: Vec<u8>) {
        unsafe extern "C" fn release(shared: *mut c_void) {
            // SAFETY: this is the box created below, which the library passes back once.
            drop(unsafe { Box::from_raw(shared.cast::<Vec<u8>>()) });
        }
        let (data, length, owner) =
            (shared.as_ptr(), shared.len(), Box::into_raw(Box::new(shared)));
        // SAFETY: the callback and its argument came together, and the data lives until `release`.
        unsafe { self.0(0, data, length, self.1 as *mut c_void, release, owner.cast()) };
    }
}

pub(super) struct Library(*mut c_void);

/// Calls a function of the library with arguments of these types.
macro_rules! call {
    ($library:expr, $name:literal ($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let function = $library.symbol($name)?;
        std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(function)($($argument),*)
    }};
}

impl Library {
    pub(super) fn load() -> Result<Self> {
        let name = std::env::var_os("CRANE_PMIX_LIBRARY").unwrap_or("libpmix.so.2".into());
        let name = CString::new(name.into_vec())?;
        // SAFETY: the name ends in a NUL, and after a failure `dlerror` gives a string.
        unsafe {
            let handle = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
            if handle.is_null() {
                let why = CStr::from_ptr(libc::dlerror()).to_string_lossy();
                bail!("{why} (install libpmix 4 or later, or name it in CRANE_PMIX_LIBRARY)");
            }
            Ok(Self(handle))
        }
    }

    fn symbol(&self, name: &CStr) -> Result<*mut c_void> {
        // SAFETY: the handle is open, and the name ends in a NUL.
        let symbol = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        ensure!(!symbol.is_null(), "libpmix has no {name:?}, so it is older than version 4");
        Ok(symbol)
    }

    pub(super) fn start<H: Host>(&self, settings: &[(&CStr, Value<'_>)]) -> Result<()> {
        let module = Module {
            connected_and_finalized: [0; 2],
            abort: abort::<H>,
            fence: fence::<H>,
            absent: [0; 64],
        };
        let (module, info) = (Box::leak(Box::new(module)), self.info(settings)?);
        // SAFETY: the module is at least as long as the library's, and neither it nor `info` is freed.
        check("start", unsafe {
            call!(self, c"PMIx_server_init"(module => *mut Module, info.items => *mut c_void, info.length => usize) -> c_int)
        })
    }

    pub(super) fn register_step(
        &self,
        name: &CStr,
        ranks_here: usize,
        info_entries: &[(&CStr, Value<'_>)],
    ) -> Result<()> {
        let (step, info) = (process(name, EVERY_RANK), self.info(info_entries)?);
        // SAFETY: without a callback, the function does not use its arguments after it returns.
        check("take the step", unsafe {
            call!(self, c"PMIx_server_register_nspace"(step.namespace.as_ptr() => *const u8, ranks_here as c_int => c_int,
                info.items => *mut c_void, info.length => usize, None => Option<Done>, null_mut() => *mut c_void) -> c_int)
        })
    }

    /// Returns the environment variables through which the rank finds this server, each followed by
    /// a NUL.
    pub(super) fn register_rank(&self, name: &CStr, rank: u32) -> Result<OsString> {
        let (rank, mut list, mut variables) = (process(name, rank), null_mut(), Vec::new());
        // SAFETY: as above. The list that it makes is of strings, and ends with a null pointer.
        unsafe {
            check(
                "take a rank",
                call!(self, c"PMIx_server_register_client"(&rank => *const Proc, getuid().as_raw() => u32,
                getgid().as_raw() => u32, null_mut() => *mut c_void, None => Option<Done>, null_mut() => *mut c_void) -> c_int),
            )?;
            check(
                "prepare a rank",
                call!(self, c"PMIx_server_setup_fork"(&rank => *const Proc, &mut list => *mut *mut *const c_char) -> c_int),
            )?;
            while !list.is_null() && !(*list).is_null() {
                variables.extend(CStr::from_ptr(*list).to_bytes_with_nul());
                list = list.add(1);
            }
        }
        Ok(OsString::from_vec(variables))
    }

    fn info(&self, entries: &[(&CStr, Value<'_>)]) -> Result<Array> {
        let mut array = Array { kind: 0, length: 0, items: null_mut() };
        // SAFETY: each value is of the type that goes with it, and the list copies it.
        unsafe {
            let list = call!(self, c"PMIx_Info_list_start"() -> *mut c_void);
            for (key, value) in entries {
                let mut map = null();
                let (value, kind): (*const c_void, u16) = match value {
                    Value::Text(text) => (text.as_ptr().cast(), STRING),
                    Value::Count(count) => (std::ptr::from_ref(count).cast(), UINT32),
                    Value::NodeMap(nodes) => {
                        check(
                            "map the nodes",
                            call!(self, c"PMIx_generate_regex"(nodes.as_ptr() => *const c_char, &mut map => *mut *const c_void) -> c_int),
                        )?;
                        (map, REGEX)
                    }
                    Value::RankMap(ranks) => {
                        check(
                            "map the ranks",
                            call!(self, c"PMIx_generate_ppn"(ranks.as_ptr() => *const c_char, &mut map => *mut *const c_void) -> c_int),
                        )?;
                        (map, REGEX)
                    }
                };
                check(
                    "take a setting",
                    call!(self, c"PMIx_Info_list_add"(list => *mut c_void, key.as_ptr() => *const c_char, value => *const c_void, kind => u16) -> c_int),
                )?;
            }
            check(
                "take the settings",
                call!(self, c"PMIx_Info_list_convert"(list => *mut c_void, &mut array => *mut Array) -> c_int),
            )?;
        }
        Ok(array)
    }
}

fn check(action: &str, status: c_int) -> Result<()> {
    ensure!(
        [0, OPERATION_SUCCEEDED].contains(&status),
        "libpmix cannot {action} (its error {status})"
    );
    Ok(())
}

fn process(name: &CStr, rank: u32) -> Proc {
    let mut name = name.to_bytes().iter().copied().take(255);
    Proc { namespace: std::array::from_fn(|_| name.next().unwrap_or(0)), rank }
}

unsafe extern "C" fn abort<H: Host>(
    caller: *const Proc,
    _: *mut c_void,
    code: c_int,
    why: *const c_char,
    _: *const Proc,
    _: usize,
    done: Option<Done>,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the library names the caller, gives a string or none, and pairs `done` with its argument.
    unsafe {
        let why = (!why.is_null()).then(|| CStr::from_ptr(why).to_string_lossy().into_owned());
        H::abort((*caller).rank, code, why.unwrap_or_default());
        done.into_iter().for_each(|done| done(0, argument));
    }
    0
}

/// Only a fence of all ranks is supported, because crun waits for every node.
unsafe extern "C" fn fence<H: Host>(
    ranks: *const Proc,
    count: usize,
    _: *const c_void,
    _: usize,
    data: *const u8,
    length: usize,
    done: Fenced,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: `ranks` has `count` entries, and `data`, unless it is null, `length` bytes.
    unsafe {
        if count != 1 || (*ranks).rank != EVERY_RANK {
            return NOT_SUPPORTED;
        }
        let data = if data.is_null() { &[] } else { std::slice::from_raw_parts(data, length) };
        H::fence(data.to_vec(), Fence(done, argument as usize));
    }
    0
}
