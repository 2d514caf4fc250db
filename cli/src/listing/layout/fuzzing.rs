//! Any format is read or refused, and lays out a value of any length within a bound.

use crane_fuzz::{check, text};
use crane_model::bounds::WIDEST_COLUMN;

use super::{Layout, Style};
use crate::listing::{Presentation, job_fields};
use crate::tool::Dialect;

#[test]
fn formats() {
    let letters = "(%[.#]{0,2}<N>?[ijkTtuNq%][ |]?){1,4}";
    let names = "((JobID|comment|node_list|State|x)(%-?<N>|:[.#]{0,2}<N>?\\|?)?,){1,4}";
    let long = "é".repeat(70_000);
    check(300, text(&format!("{letters}|{names}")), |format| {
        let presentation =
            Presentation { format: None, noheader: false, json: false, max_lines: None };
        for (style, dialect) in [(Style::Queue, Dialect::Crane), (Style::History, Dialect::Slurm)] {
            let layout =
                |format| Layout::new(job_fields::FIELDS, &presentation, format, style, dialect);
            let mut by_entries = layout("").unwrap();
            format.split(',').try_for_each(|entry| by_entries.read_long_entry(entry, &[])).ok();
            for mut layout in layout(&format).into_iter().chain([by_entries]) {
                layout.columns.truncate(4);
                let row = |cell| vec![cell; layout.columns.len()];
                let widths = layout.widths([row("a"), row(&long)].into_iter());
                assert!(
                    layout.padded(&row("a"), &widths).len() <= format.len() + 5 * WIDEST_COLUMN
                );
                layout.padded(&row(&long), &widths);
            }
        }
    });
}
