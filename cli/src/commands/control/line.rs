//! One line of `ccontrol show`.

use crate::format::value::Value;

pub(super) type Line = Vec<(&'static str, Value)>;
