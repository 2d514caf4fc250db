//! Names every public item of the first release by the path that it had then. If an item is lost,
//! or a renamed function changes its signature, this file does not compile. Never update its names.
#![allow(deprecated, unused, clippy::all)]

use crane_quota::{Call, Connection, Quota, Quotas, Turn, file_limit, listen};

macro_rules! has_items {
    ($type:ty: $($item:ident)*) => {
        const _: fn() = || { $(let _ = <$type>::$item;)* };
    };
}

has_items!(Call: open message answer);
has_items!(Quotas: of);
has_items!(Quota: has_calls);

// The signatures of the functions that were renamed, or are generic.

async fn quota_turn(this: &Quota, weight: usize) -> Turn {
    Quota::turn(this, weight).await
}

async fn quota_long_turn(this: &Quota) -> Turn {
    Quota::long_turn(this).await
}

async fn quota_listing(this: &Quota) -> Turn {
    Quota::listing(this).await
}
