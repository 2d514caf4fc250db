//! Names from the first release that have since changed. Crane's own code uses none of them.

#[deprecated(note = "use `Mutation`")]
pub type Twist = crate::Mutation;
#[deprecated(note = "use `mutate`")]
pub use crate::mutate as twist;
#[deprecated(note = "use `mutations`")]
pub use crate::mutations as twists;
