//! Records that were stored before a field was added must still load.

use crane_model::resources::{NodeAllocation, ResourceIds};
use crane_model::step::StepSpec;
use crane_model::warnings::Delivery;
use crane_protos::{Message, pb};

#[test]
fn records_from_before_devices_still_decode() {
    let step = StepSpec::default();
    let old = pb::StepToCtld { memory: None, gres: None, ..step.to_form() };
    assert_eq!(StepSpec::from_form(old), Ok(step));

    let resources = Some(pb::Resources::default());
    let old = pb::Share { node: "n1".to_owned(), resources, ..Default::default() };
    assert_eq!(NodeAllocation::from_form(old).unwrap().holding, ResourceIds::default());
}

#[test]
fn a_delivery_from_before_recipients_still_decodes() {
    let old = Delivery::from_bytes(&[0x0a, 4, 0x08, 10, 0x10, 60, 0x28, 3]).unwrap();
    assert_eq!((old.reached, old.recipients, old.mishap), (3, Vec::new(), None));
}
