//! Listings: the tables of fields for jobs and nodes, and the filters, layouts and JSON over them.

pub(crate) mod escapes;
pub(crate) mod filters;
pub(crate) mod iterate;
pub(crate) mod job_fields;
pub(crate) mod layout;
pub(crate) mod node_fields;
mod placeholders;
pub(crate) mod presentation;
pub(crate) mod sacct_columns;
pub(crate) mod sacct_fields;
pub(crate) mod sinfo_fields;
pub(crate) mod slurm_fields;
pub(crate) mod time_format;
mod tres;
pub(crate) mod value;
