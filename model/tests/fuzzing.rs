//! No parser panics on any text, and a displayed value parses back to the same value.

use std::ffi::OsStr;
use std::fmt::{Debug, Display};
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use crane_fuzz::{bytes, check, text};
use crane_model::bounds::{ARRAY_TASKS, CONDITIONS, HOST_NAMES, PATH};
use crane_model::job::{
    ArraySpec, Dependency, JobId, MailTypes, RequeuePolicy, Rounding, TaskSet, TimeLimit,
    mail_addresses,
};
use crane_model::node::{Address, Ports};
use crane_model::resources::{Constraint, GresRequest, License, Memory};
use crane_model::step::{Propagate, StepId, StepKey};
use crane_model::text::{
    HostList, Invalid, PatternValues, Printable, expand_pattern, parse_seconds, truncate_middle,
};
use crane_model::warnings::SignalSpec;

const CASES: u32 = 1000;
const TASKS: &str = r"\[?(<N>(-<N>(:<N>)?)?,){0,3}<N>(-<N>(:<N>)?)?(%<N>)?\]?";

fn reads_back<T: FromStr<Err = Invalid> + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse().as_ref(), Ok(&value));
    Some(value)
}

#[test]
fn fuzzing_signal_specs() {
    let one =
        r"([BbTAR]{0,2}:)?((SIG|sig)?(USR1|usr2|KILL|IOT|RTMIN\+<N>|RTMAX-<N>)|<N>)(@<N>[smhdw]?)?";
    check(CASES, text(&format!("{one}(,{one})?")), |text| {
        for spec in SignalSpec::parse_list(&text).unwrap_or_default() {
            assert_eq!(spec.to_string().parse(), Ok(spec));
        }
    });
}

#[test]
fn fuzzing_times() {
    let grammar = "(<N>-)?<N>(:<N>){0,2}|(<N> ?(s|min|H|days|w) ?){1,3}|UNLIMITED|-1";
    check(CASES, text(grammar), |text| {
        let [exact, rounded] =
            [Rounding::Exact, Rounding::UpToMinute].map(|how| TimeLimit::parse(&text, how));
        if let Ok(limit) = exact {
            assert_eq!(TimeLimit::parse(&limit.to_string(), Rounding::Exact), Ok(limit));
            assert!(rounded.is_err() || rounded.is_ok_and(|rounded| rounded >= limit));
        }
        parse_seconds(&text).ok();
    });
}

#[test]
fn fuzzing_host_lists() {
    let one = r"(n|gpu-|r<N>.|<N>|)(\[<N>(-<N>)?(,<N>(-<N>)?)?\][ab]?){0,2}<N>?";
    // Some expand to tens of thousands of names.
    check(CASES / 4, text(&format!("{one}([,; ]{one}){{0,2}}")), |text| {
        assert!(reads_back(&text).is_none_or(|list: HostList| list.0.len() <= HOST_NAMES.most));
    });
}

#[test]
fn fuzzing_arrays() {
    check(CASES, text(TASKS), |text| {
        let Ok(ArraySpec { tasks, .. }) = text.parse() else { return };
        assert!((1..=ARRAY_TASKS.most).contains(&(tasks.len() as usize)));
        assert_eq!(reads_back(&tasks.to_string()).as_ref(), Some(&tasks));
        assert_eq!(TaskSet::from_triples(&tasks.to_triples()), Some(tasks));
    });
}

#[test]
fn fuzzing_dependencies() {
    let one = format!(
        r"((after|afterok|AfterNotOk|aftercorr)(:<N>(_{TASKS})?(\+<N>)?){{1,2}}|singleton|<N>)"
    );
    check(CASES, text(&format!("{one}([,?]{one})?")), |text| {
        let Ok(dependency) = text.parse::<Dependency>() else { return };
        assert!(dependency.conditions.len() <= CONDITIONS.most);
        let again: Result<Dependency, _> =
            dependency.to_string().replace("(unfulfilled)", "").parse();
        assert_eq!(again.map(|again| again.conditions), Ok(dependency.conditions));
    });
}

#[test]
fn fuzzing_requests_for_devices() {
    let one = "((gres[/:])?(gpu|GPU|fpga|gres)[:=])?((a100|2080)[:=])?(<N>[kMG]?)?";
    check(CASES, text(&format!("{one}(,{one})?|none")), |text| {
        let wants = [GresRequest::parse_gres(&text), GresRequest::parse_gpus(&text)];
        // A device with that name cannot be distinguished from the `gres:` prefix.
        for want in wants.into_iter().flatten().flatten().filter(|want| want.name != "gres") {
            assert_eq!(GresRequest::parse_gres(&want.to_string()), Ok(vec![want]));
        }
    });
}

#[test]
fn fuzzing_constraints() {
    check(CASES, text(r"(([a-c]|\(([a-c][|&]){1,4}[a-c]\))[&|,]){0,6}[a-c]"), |text| {
        reads_back::<Constraint>(&text);
    });
}

#[test]
fn fuzzing_sizes_addresses_and_lists_of_words() {
    let grammar = r"<N> ?([KMGT]i?B?)?|(head|10\.0\.0\.<N>|\[fd00::<N>\])(:<N>)?|<N>-<N>|(lic[:*]<N>|exit:<N>|NOFILE|END|a@b),?";
    check(CASES, text(grammar), |text| {
        reads_back::<Memory>(&text);
        reads_back::<Address>(&text);
        text.parse::<Ports>().ok();
        text.parse::<Propagate>().ok();
        License::parse_list(&text).ok();
        RequeuePolicy::default().set_triggers(&text).ok();
        MailTypes::NONE.with(&text).ok();
        let addresses = mail_addresses(&text).unwrap_or_default();
        assert!(addresses.split(',').all(|address| !address.starts_with(['-', '|', '/'])));
    });
}

#[test]
fn fuzzing_file_patterns() {
    let name = "%x".repeat(500);
    check(CASES, bytes(r"(%<N>?[%jJAasntNuxq]|[a-z/\\]){0,12}"), |pattern| {
        let values = PatternValues {
            step: StepKey { job: JobId(u64::MAX), run: 0, step: StepId::Numbered(0) },
            array: None,
            job_name: name.as_ref(),
            user_name: "ada",
            node: "n1",
            node_index: 0,
            task: u32::MAX,
        };
        let path = expand_pattern(OsStr::from_bytes(&pattern), &values).into_os_string();
        assert!(path.len() <= pattern.len().max(PATH.most + name.len()));
        assert!(
            pattern.contains(&b'%')
                || pattern.contains(&b'\\')
                || path.len() > PATH.most
                || path.as_bytes() == pattern
        );
    });
}

#[test]
fn fuzzing_text_to_be_shown() {
    check(CASES, bytes(r"(?s:.){0,20}"), |bytes| {
        let shown = Printable(OsStr::from_bytes(&bytes)).to_string();
        assert!(!shown.contains(|next: char| next.is_control() || next == '\u{2028}'));
        assert_eq!(Printable(&shown).to_string(), shown);
        assert!(truncate_middle(shown).len() < 3100);
    });
}
