//! Names from the first release that have since changed. Crane's own code uses none of them.

#[deprecated(note = "use `raise_file_limit`")]
pub use crate::raise_file_limit as allow_many_files;
#[deprecated(note = "use `set_cloexec_on_inherited`")]
pub use crate::set_cloexec_on_inherited as withhold_descriptors;
