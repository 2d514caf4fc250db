//! Records that were stored before a field was added must still load.

use crane_model::{Holding, Share, StepSpec};
use crane_protos::{Message, pb};

#[test]
fn records_from_before_devices_still_decode() {
    let step = StepSpec::default();
    let old = pb::StepToCtld { memory: None, gres: None, ..step.to_form() };
    assert_eq!(StepSpec::from_form(old), Ok(step));

    let resources = Some(pb::Resources::default());
    let old = pb::Share { node: "n1".to_owned(), resources, ..Default::default() };
    assert_eq!(Share::from_form(old).unwrap().holding, Holding::default());
}
