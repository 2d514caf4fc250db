//! The structure of a YAML text as a stream of events, from the parser that serde_yaml uses.
//!
//! serde_yaml parses a whole document before it shows any of it, so it cannot be stopped early.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;

use libyaml_rs as sys;

pub(super) enum Event {
    /// The start of a list or a mapping.
    Open {
        anchor: Option<CString>,
    },
    Close,
    Scalar {
        anchor: Option<CString>,
        length: usize,
    },
    Alias(CString),
}

/// Calls `visit` with each event and its line number, until `visit` fails or the text ends or has a
/// syntax error.
pub(super) fn for_each_event<E>(
    text: &str,
    mut visit: impl FnMut(Event, u64) -> Result<(), E>,
) -> Result<(), E> {
    let (mut parser, mut event) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (parser, event) = (parser.as_mut_ptr(), event.as_mut_ptr());
    // SAFETY: the parser is initialised first and deleted last, does not move, and does not outlive
    // `text`. An event is read only after a parse has filled it, and is then deleted once.
    unsafe {
        if sys::yaml_parser_initialize(parser).fail {
            return Ok(());
        }
        sys::yaml_parser_set_encoding(parser, sys::YAML_UTF8_ENCODING);
        sys::yaml_parser_set_input_string(parser, text.as_ptr(), text.len() as u64);
        let (mut result, mut has_ended) = (Ok(()), false);
        while result.is_ok() && !has_ended && sys::yaml_parser_parse(parser, event).ok {
            let (copied, line) = (copy(&*event), (*event).start_mark.line + 1);
            has_ended = (*event).type_ == sys::YAML_STREAM_END_EVENT;
            sys::yaml_event_delete(event);
            result = copied.map_or(Ok(()), |copied| visit(copied, line));
        }
        sys::yaml_parser_delete(parser);
        result
    }
}

/// # Safety
///
/// The parser must have filled `event`.
unsafe fn copy(event: &sys::yaml_event_t) -> Option<Event> {
    // SAFETY: the event's type says which member of the union is set, and an anchor is null or a C
    // string.
    unsafe {
        let name =
            |anchor: *mut u8| (!anchor.is_null()).then(|| CStr::from_ptr(anchor.cast()).to_owned());
        let data = &event.data;
        Some(match event.type_ {
            sys::YAML_SEQUENCE_START_EVENT => {
                Event::Open { anchor: name(data.sequence_start.anchor) }
            }
            sys::YAML_MAPPING_START_EVENT => {
                Event::Open { anchor: name(data.mapping_start.anchor) }
            }
            sys::YAML_SEQUENCE_END_EVENT | sys::YAML_MAPPING_END_EVENT => Event::Close,
            sys::YAML_SCALAR_EVENT => Event::Scalar {
                anchor: name(data.scalar.anchor),
                length: data.scalar.length as usize,
            },
            sys::YAML_ALIAS_EVENT => Event::Alias(name(data.alias.anchor)?),
            _ => return None,
        })
    }
}
