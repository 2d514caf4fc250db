//! Running a job's steps costs the same for each, however many wait.

use std::time::Duration;

use crane_model::job::{Digest, EndReason, Exit, PayloadRef, TimeLimit};
use crane_model::resources::{Memory, MemoryRequest};
use crane_model::step::{Io, StepId, StepKey, StepSpec};

use super::{admin, assert_linear, cluster, work_of};
use crate::workloads::spec;

#[test]
fn many_steps_that_wait_in_one_job_start_in_order() {
    assert_linear(150, |steps| {
        let mut sim = cluster("Nodes: {name: n1, cpu: 3, memory: 8G}");
        let job = sim.submit(0, spec(1, 3, TimeLimit::Unlimited), Duration::MAX).unwrap();
        sim.settle();
        let payload = PayloadRef { script: Digest([0; 32]), environment: Digest([0; 32]) };
        let work = work_of(|| {
            for number in 0..steps {
                let memory = MemoryRequest::PerNode(Memory(1 + u64::from(number)));
                let mut spec = StepSpec { memory, ..StepSpec::default() };
                (spec.shape.tasks, spec.shape.cpus_per_task) = (Some(1), Some(2));
                spec.program.io = Io::Crun(1);
                sim.cluster.submit_step(admin(), (job, None), spec, payload, sim.now()).unwrap();
                sim.settle();
            }
            // A step that has not started would not finish.
            for step in (0..steps).map(StepId::Numbered) {
                sim.finish(StepKey { job, run: 0, step }, EndReason::Exited, Exit::default());
                sim.settle();
            }
        });
        assert_eq!(Vec::from_iter(sim.cluster.steps(job).map(|it| it.key.step)), [StepId::Batch]);
        work
    });
}
