//! Names every public item of the first release by the path that it had then. If an item is lost,
//! or a renamed function changes its signature, this file does not compile. Never update its names.
#![allow(deprecated, unused, clippy::all)]

use std::os::fd::BorrowedFd;
use std::path::Path;

use crane_cgroup::{Choices, Group, Home, Site, check_deniable};
use crane_model::{Consumption, Enforcement, Fence, NodeName, StepKey};

/// A `use` of a variant does not compile through a type alias.
fn variants() {
    {
        use crane_cgroup::Home::{Delegated, Nowhere, Own};
    }
}

macro_rules! has_fields {
    ($type:ty: $($field:ident)*) => {
        const _: fn(&$type) = |value| { $(let _ = &value.$field;)* };
    };
}

has_fields!(Choices: home shares_host);

macro_rules! has_items {
    ($type:ty: $($item:ident)*) => {
        const _: fn() = || { $(let _ = <$type>::$item;)* };
    };
}

has_items!(Group: memory_limit join freeze thaw kill remove);
has_items!(Site: load save remove_strays group);

// The signatures of the functions that were renamed, or are generic.

fn group_birthplace(this: &Group) -> Option<BorrowedFd<'_>> {
    Group::birthplace(this)
}

fn group_consumption(this: &Group, reaped: Option<Consumption>) -> Option<Consumption> {
    Group::consumption(this, reaped)
}

fn site_survey(node: &NodeName, spool: &Path, choices: &Choices) -> (Site, Enforcement) {
    Site::survey(node, spool, choices)
}

fn site_stands(this: &Site) -> bool {
    Site::stands(this)
}

fn site_take_shelter(this: &Site) -> anyhow::Result<()> {
    Site::take_shelter(this)
}

fn site_fence_in(
    this: &Site,
    step: StepKey,
    fence: &Fence,
    complain: impl FnMut(&Path, anyhow::Error),
) -> anyhow::Result<Group> {
    Site::fence_in(this, step, fence, complain)
}
