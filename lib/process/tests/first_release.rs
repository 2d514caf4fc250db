//! Names every public item of the first release by the path that it had then. If an item is lost,
//! or a renamed function changes its signature, this file does not compile. Never update its names.
#![allow(deprecated, unused, clippy::all)]

use crane_process::{
    PidFile, Process, allow_many_files, create_output, has_children, monotonic, random, reap_one,
    short_host_name, withhold_descriptors,
};

macro_rules! has_fields {
    ($type:ty: $($field:ident)*) => {
        const _: fn(&$type) = |value| { $(let _ = &value.$field;)* };
    };
}

has_fields!(Process: pid);

macro_rules! has_items {
    ($type:ty: $($item:ident)*) => {
        const _: fn() = || { $(let _ = <$type>::$item;)* };
    };
}

has_items!(PidFile: claim holder);
has_items!(Process: find is_alive name runs_this_program has_argument caught_signals descendants
    own_children in_sessions_of signal);

// The signatures of the functions that were renamed, or are generic.

fn call_allow_many_files() {
    allow_many_files()
}

fn call_withhold_descriptors() {
    withhold_descriptors()
}
