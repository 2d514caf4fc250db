//! Tests through the real executable. Each file is named for what the user does.
#![allow(clippy::unwrap_used, unreachable_pub)]

#[path = "../harness/mod.rs"]
mod harness;

mod asking_for_warnings;
mod chaining_jobs;
mod changing_limits;
mod checks;
mod choosing_nodes;
mod choosing_who_is_warned;
mod confining_jobs;
mod ending_jobs;
mod following_frames;
mod following_recipes;
mod getting_help;
mod holding_allocations;
mod installing;
mod installing_the_package;
mod joining_hosts;
mod listing_jobs;
mod making_mistakes;
mod managing_jobs;
mod preempting_jobs;
mod proving_identity;
mod reading_output;
mod reconfiguring;
mod replaying_a_log;
mod requeueing_jobs;
mod reserving_nodes;
mod running_arrays;
mod running_hooks;
mod running_tasks;
mod seeing_what_happened;
mod sending_mail;
mod sharing_a_cluster;
mod spanning_hosts;
mod starting_clusters;
mod submitting_scripts;
mod surviving_crashes;
mod taking_turns;
mod tending_nodes;
mod tracing_jobs;
mod using_gpus;
mod waiting_for_nodes;
mod working_interactively;
