//! Parsed Rust files: the workspace's own, or a test's made-up ones.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::syntax::path_attributes;

/// Each file's items, by its path from the workspace's root.
pub(crate) struct Sources(BTreeMap<PathBuf, Vec<syn::Item>>);

impl Sources {
    /// The files under a directory of the workspace, or all of them for "".
    pub(crate) fn under(directory: &str) -> Self {
        let root = normalized(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
        let (mut sources, mut directories) = (Self(BTreeMap::new()), vec![root.join(directory)]);
        while let Some(directory) = directories.pop() {
            for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
                let (path, name) = (entry.path(), entry.file_name());
                let is_build_output = name == "target" || path.join("CACHEDIR.TAG").exists();
                if is_build_output || name.as_encoded_bytes().starts_with(b".") {
                    continue;
                }
                if entry.file_type().unwrap().is_dir() {
                    directories.push(path);
                } else if path.extension().is_some_and(|extension| extension == "rs") {
                    let text = fs::read_to_string(&path).unwrap();
                    sources.add(path.strip_prefix(&root).unwrap(), &text);
                }
            }
        }
        sources
    }

    pub(crate) fn of_texts(files: &[(&str, &str)]) -> Self {
        let mut sources = Self(BTreeMap::new());
        files.iter().for_each(|(path, text)| sources.add(Path::new(path), text));
        sources
    }

    fn add(&mut self, path: &Path, text: &str) {
        let file = syn::parse_file(text).unwrap_or_else(|why| panic!("{}: {why}", path.display()));
        self.0.insert(path.to_owned(), file.items);
    }

    pub(crate) fn items(&self, file: &Path) -> Option<&[syn::Item]> {
        self.0.get(file).map(Vec::as_slice)
    }

    /// The `src/lib.rs` or `src/main.rs` of every crate.
    pub(crate) fn crate_roots(&self) -> impl Iterator<Item = &Path> {
        let is_root = |file: &&Path| file.ends_with("src/lib.rs") || file.ends_with("src/main.rs");
        self.0.keys().map(PathBuf::as_path).filter(is_root)
    }

    /// Each `#[path]` that leads into a crate's `src` from outside, or out of it.
    pub(crate) fn paths_across_crates(&self) -> Vec<String> {
        let src_of = |file: &Path| {
            file.ancestors().find(|directory| directory.ends_with("src")).map(Path::to_owned)
        };
        let mut found = Vec::new();
        for (file, items) in &self.0 {
            for target in path_attributes(items) {
                let target = normalized(&file.with_file_name(target));
                if src_of(file) != src_of(&target) {
                    found.push(format!("{} -> {}", file.display(), target.display()));
                }
            }
        }
        found
    }
}

/// The same path without any `..`.
pub(crate) fn normalized(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(result.pop()),
            component => result.push(component),
        }
    }
    result
}
