//! A crate's tree of modules, and the file that each path in it leads to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::sources::{Sources, normalized};
use crate::syntax::{Names, Segments, path_attribute};

/// For each file, the other files of its crate that it depends on.
pub(crate) type Graph = BTreeMap<PathBuf, BTreeSet<PathBuf>>;

/// Aliases and globs may refer to each other in a circle, so a search follows only this many.
const MAX_HOPS: u32 = 8;

/// Each module, by its path from the crate's root.
pub(crate) struct Modules(BTreeMap<Segments, Module>);

struct Module {
    file: PathBuf,
    names: Names,
}

enum Definition {
    Module(Segments),
    ItemIn(Segments),
}

impl Modules {
    pub(crate) fn load(sources: &Sources, root: &Path) -> Self {
        let mut modules = Self(BTreeMap::new());
        let items = sources.items(root).unwrap();
        modules.add(sources, Segments::new(), root, root.parent().unwrap(), items);
        modules
    }

    /// `directory` holds the files of the module's children.
    fn add(
        &mut self,
        sources: &Sources,
        path: Segments,
        file: &Path,
        directory: &Path,
        items: &[syn::Item],
    ) {
        let names = Names::of(items);
        for child in &names.children {
            let name = child.ident.to_string();
            let directory = directory.join(&name);
            let candidates = match path_attribute(child) {
                Some(named) => vec![normalized(&file.with_file_name(named))],
                None => vec![directory.with_extension("rs"), directory.join("mod.rs")],
            };
            let inline = child.content.as_ref().map(|(_, items)| (file, &items[..]));
            let in_file = candidates.iter().find_map(|file| Some((&**file, sources.items(file)?)));
            let (file, items) = inline.or(in_file).unwrap_or_else(|| panic!("no {candidates:?}"));
            self.add(sources, [&path[..], &[name]].concat(), file, &directory, items);
        }
        self.0.insert(path, Module { file: file.to_owned(), names });
    }

    /// Declaring a module or re-exporting an item is not an import. Using a re-exported item is an
    /// import of the file that defines the item.
    pub(crate) fn imports(&self) -> Graph {
        self.graph(|names| &names.used)
    }

    pub(crate) fn reexports(&self) -> Graph {
        self.graph(|names| &names.reexported)
    }

    fn graph(&self, paths: impl Fn(&Names) -> &BTreeSet<Segments>) -> Graph {
        let mut graph = Graph::new();
        for (module, Module { file, names }) in &self.0 {
            let found = paths(names).iter().filter_map(|path| self.resolve(module, path, MAX_HOPS));
            let files = found.map(|definition| match definition {
                Definition::Module(home) | Definition::ItemIn(home) => self.0[&home].file.clone(),
            });
            graph.entry(file.clone()).or_default().extend(files.filter(|other| other != file));
        }
        graph
    }

    /// `None` for a path into another crate.
    fn resolve(&self, from: &[String], path: &[String], hops: u32) -> Option<Definition> {
        let mut module = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            module = match name.as_str() {
                "crate" => Segments::new(),
                "self" => module,
                "super" => module.split_last()?.1.to_vec(),
                _ => match self.look_up(&module, name, hops) {
                    Some(Definition::Module(inner)) => inner,
                    Some(item) => return Some(item),
                    None if index == 0 || self.0[&module].names.aliases.contains_key(name) => {
                        return None;
                    }
                    // A macro must have defined it.
                    None => return Some(Definition::ItemIn(module)),
                },
            };
        }
        Some(Definition::Module(module))
    }

    fn look_up(&self, module: &[String], name: &str, hops: u32) -> Option<Definition> {
        let (names, child) = (&self.0[module].names, [module, &[name.to_owned()]].concat());
        if self.0.contains_key(&child) {
            return Some(Definition::Module(child));
        }
        if names.defined.contains(name) {
            return Some(Definition::ItemIn(module.to_vec()));
        }
        let hops = hops.checked_sub(1)?;
        if let Some(path) = names.aliases.get(name) {
            return self.resolve(module, path, hops);
        }
        // With no hops, so that resolving one glob does not search all of the others.
        names.globs.iter().find_map(|glob| match self.resolve(module, glob, 0)? {
            Definition::Module(source) => self.look_up(&source, name, hops),
            Definition::ItemIn(_) => None,
        })
    }
}
