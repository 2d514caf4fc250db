//! The lines of `show partition`. The keys from the configuration arrive from the controller as a
//! formatted list, so a new key needs no change here.

use crane_model::config::PartitionSetting;

use super::slurm_records;
use crate::base::dialect::Dialect;
use crate::format::node_fields::NodeRow;
use crate::format::sinfo_fields;
use crate::format::value::Value;

/// ccontrol's layout, in the syntax of [`slurm_records`].
const LAYOUT: &str = "\
PartitionName={} Default={}
DefaultTime={} MaxTime={}
PriorityTier={} PreemptMode={} GraceTime={}
Nodes={}
TotalCPUs={} TotalNodes={}";

pub(super) fn lines(row: &NodeRow, settings: &[PartitionSetting], dialect: Dialect) -> Vec<String> {
    let shown = settings.iter().filter_map(|setting| {
        Some((&*setting.key, &**dialect.pick(setting.value.as_ref(), Some(&setting.slurm_value))?))
    });
    let shown: Vec<(&str, &str)> = shown.collect();
    let layout = with_keys(dialect.pick(LAYOUT, slurm_records::PARTITION), &shown);
    slurm_records::fill(&layout, |name| match shown.iter().find(|(key, _)| *key == name) {
        Some((_, value)) => Value::shown(value),
        None => slurm_records::value(&sinfo_fields::FIELDS, name, row),
    })
}

/// Gives each setting a place in the layout: that of the same key, even if the layout has a fixed
/// value there, or else on a line at the end.
fn with_keys(layout: &str, settings: &[(&str, &str)]) -> String {
    let mut lines: Vec<Vec<String>> =
        layout.lines().map(|line| line.split(' ').map(str::to_owned).collect()).collect();
    let mut last_line = Vec::new();
    for (key, _) in settings {
        let (prefix, placeholder) = (format!("{key}="), format!("{key}={{}}"));
        match lines.iter_mut().flatten().find(|word| word.starts_with(&prefix)) {
            Some(word) => *word = placeholder,
            None => last_line.push(placeholder),
        }
    }
    lines.push(last_line);
    lines.iter().map(|words| words.join(" ")).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use crane_model::api::PartitionReport;
    use crane_model::config::Config;

    use super::*;

    #[test]
    fn keys_from_a_newer_controller_are_shown_in_both_dialects() {
        let text = "Nodes: {name: n1, cpu: 1, memory: 1G}";
        let config = Config::parse(text, "/config.yaml".as_ref()).unwrap();
        let row = NodeRow { partition: PartitionReport::all(&config).remove(0), nodes: Vec::new() };
        let newer = [("MaxNodes", "4"), ("Color", "red")].map(|(key, value)| PartitionSetting {
            key: key.to_owned(),
            value: Some(value.to_owned()),
            slurm_value: value.to_owned(),
        });
        let settings = [&row.partition.settings[..], &newer].concat();

        let own = lines(&row, &settings, Dialect::Crane);
        assert_eq!(own[2], "PriorityTier=1 PreemptMode=OFF GraceTime=0");
        assert!(own[5].ends_with("MaxNodes=4 Color=red"), "{own:?}");
        let slurm = lines(&row, &settings, Dialect::Slurm);
        assert!(slurm[4].starts_with("MaxNodes=4 MaxTime=UNLIMITED "), "{slurm:?}");
        assert!(slurm[12].ends_with("Color=red"), "{slurm:?}");
    }
}
