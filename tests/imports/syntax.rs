//! Collects the names that one module defines and uses.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, ItemMod, ItemUse, Lit, Meta, UseTree, Visibility};

/// The segments of a Rust path, such as `super::jobs::Job`.
pub(crate) type Segments = Vec<String>;

/// A module's names, with paths as they are written. Code under `#[cfg(test)]` is left out.
#[derive(Default)]
pub(crate) struct Names {
    pub defined: BTreeSet<String>,
    /// The path behind each name that a `use` brings in.
    pub aliases: BTreeMap<String, Segments>,
    /// The modules of each `use module::*`.
    pub globs: Vec<Segments>,
    /// Paths in private `use` items, in code and in the arguments of macros.
    pub used: BTreeSet<Segments>,
    /// Paths in `pub use` items.
    pub reexported: BTreeSet<Segments>,
    pub children: Vec<ItemMod>,
}

impl Names {
    pub(crate) fn of(items: &[Item]) -> Self {
        let mut names = Self::default();
        items.iter().for_each(|item| names.visit_item(item));
        names
    }

    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_reexport: bool) {
        let mut push = |name: &syn::Ident| path.extend((name != "self").then(|| name.to_string()));
        let alias = match tree {
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_use(path.clone(), tree, is_reexport));
            }
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_reexport);
            }
            UseTree::Name(name) => {
                push(&name.ident);
                path.last().cloned()
            }
            UseTree::Rename(rename) => {
                push(&rename.ident);
                Some(rename.rename.to_string())
            }
            UseTree::Glob(_) => None,
        };
        match alias {
            Some(alias) => drop(self.aliases.insert(alias, path.clone())),
            None => self.globs.push(path.clone()),
        }
        if is_reexport { &mut self.reexported } else { &mut self.used }.insert(path);
    }

    /// A macro's arguments need not parse as Rust, so this takes every run of `name::name`.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(mark)
                    if mark.as_char() == ':'
                        && (colons == 1 || mark.spacing() == Spacing::Joint) =>
                {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) if colons == 2 => path.push(name.to_string()),
                TokenTree::Ident(name) => {
                    self.add_path(std::mem::replace(&mut path, vec![name.to_string()]));
                }
                TokenTree::Group(group) => {
                    self.add_path(std::mem::take(&mut path));
                    self.add_tokens(group.stream());
                }
                _ => self.add_path(std::mem::take(&mut path)),
            }
            colons = 0;
        }
        self.add_path(path);
    }

    /// A single name is either local or has its own `use`.
    fn add_path(&mut self, path: Segments) {
        if path.len() > 1 {
            self.used.insert(path);
        }
    }
}

impl Visit<'_> for Names {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
            Item::Mod(item) => (&item.attrs, None),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Use(item) => (&item.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !attributes.iter().any(is_cfg_test) {
            self.defined.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, child: &ItemMod) {
        self.children.push(child.clone());
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Segments::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    /// `pub(in crate::parent)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    let Meta::List(list) = &attribute.meta else { return false };
    list.path.is_ident("cfg") && list.tokens.to_string() == "test"
}

/// The file that `#[path = "…"]` names.
pub(crate) fn path_attribute(module: &ItemMod) -> Option<String> {
    let attribute = module.attrs.iter().find(|attribute| attribute.path().is_ident("path"))?;
    let Expr::Lit(value) = &attribute.meta.require_name_value().ok()?.value else { return None };
    let Lit::Str(text) = &value.lit else { return None };
    Some(text.value())
}

/// Every `#[path]` among the items, those of tests included.
pub(crate) fn path_attributes(items: &[Item]) -> Vec<String> {
    let of_item = |item: &Item| match item {
        Item::Mod(ItemMod { content: Some((_, items)), .. }) => path_attributes(items),
        Item::Mod(module) => Vec::from_iter(path_attribute(module)),
        _ => Vec::new(),
    };
    items.iter().flat_map(of_item).collect()
}
