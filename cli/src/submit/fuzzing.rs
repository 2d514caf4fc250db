//! Any script, and any command line, is read or refused without a panic.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use crane_fuzz::{bytes, check, text};

use super::script::Script;
use super::{Request, directives, options};
use crate::moment::{self, Day};
use crate::tool::{Dialect, Tool, getopt};

const VALUE: &str = r#"(<N>|<N>[-:,]<N>|<N>[sG]|gpu:<N>|n\[<N>-<N>\]|now\+<N>|B:USR1@<N>|after:<N>|"a b"|'#'|ALL,A=b|)"#;

#[test]
fn scripts() {
    let names: Vec<&str> = options::of(Tool::Batch).map(options::Opt::name).collect();
    let option = format!("(--({})([= ]{VALUE})?|-[a-zA-Z]{{1,2}} ?{VALUE})", names.join("|"));
    let line = format!(
        "((#SBATCH|#CBATCH|#SBATCH| #sbatch|#PBS)( {option}){{1,2}}|#SBATCH {VALUE}|echo|)"
    );
    check(
        400,
        bytes(&format!("(\u{feff}|\n)?(#!/bin/sh\n)?({line}(\n|\r\n|\r)){{1,3}}")),
        |mut text| {
            // A value with a slash may name a file to read.
            text.retain(|byte| *byte != b'/');
            let Ok(script) = Script::mend("job.sh".to_owned(), &text, &mut Vec::new()) else {
                return;
            };
            assert!(script.text.len() <= text.len());
            directives::point_out_pbs(&script);
            for dialect in [Dialect::Crane, Dialect::Slurm] {
                if let Err(error) = directives::apply(&script, dialect, &mut Request::default()) {
                    assert!(error.0.starts_with("job.sh:"), "{error}");
                }
            }
        },
    );
}

#[test]
fn command_lines() {
    let dialects = [Dialect::Crane, Dialect::Slurm];
    let commands = Tool::ALL.map(|tool| dialects.map(|dialect| tool.command(dialect)));
    let word = format!(
        "(--(|t|time|no|nod|j|json|exc|sig|kill|im)(={VALUE})?|-[a-zA-Z]{{1,3}}=?{VALUE}|-|{VALUE})"
    );
    check(300, bytes(&format!("{word}( {word}){{0,4}}")), |line| {
        let words = line.split(|byte| *byte == b' ').map(|word| OsString::from_vec(word.to_vec()));
        let words: Vec<OsString> = words.take(100).collect();
        for command in commands.as_flattened() {
            let Ok(spelled) = getopt::spell_out(command, &words) else { continue };
            assert_eq!(spelled.len(), words.len());
            assert_eq!(getopt::spell_out(command, &spelled).ok(), Some(spelled));
        }
    });
}

#[test]
fn moments() {
    let date =
        "(2030|9999|0000|-009999|<N>)-(01|12|<N>)-(01|31|<N>)(T(23:59|<N>:<N>)(:60)?(Z|[+-]<N>)?)?";
    check(
        1000,
        text(&format!("now ?[+-]<N>(s|days|w)?|<N>:<N>(:<N>)?|noon|tomorrow|{date}")),
        |text| {
            if let Ok(moment) = moment::parse(&text, Day::Next) {
                assert!(crane_model::LocalTime(moment).to_string().len() < 30);
            }
        },
    );
}
