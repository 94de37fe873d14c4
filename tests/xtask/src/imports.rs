//! Checks which file may import which. Test code is exempt.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, Token, UseTree};

/// Each top-level module of the backfill, and the others that it may import.
const BACKFILL_LAYERS: &[(&str, &[&str])] = &[
    ("table", &[]),
    ("token_range", &[]),
    ("tls", &[]),
    ("http", &["tls"]),
    ("cassandra", &["table", "token_range", "tls", "http"]),
    ("pulsar", &["tls", "http"]),
    ("format", &["table", "pulsar"]),
    ("delivery", &["pulsar"]),
    ("export", &["table", "token_range"]),
    ("journal", &["token_range", "export", "pulsar", "delivery"]),
    ("live", &["format", "pulsar"]),
    ("pipeline", &["table", "token_range", "format", "export", "pulsar", "journal"]),
    ("commands", &[ANY_MODULE]),
];
const ANY_MODULE: &str = "*";
/// A longer chain of re-exports is a loop, such as a `use` of a crate under its own name.
const MAX_ALIASES: usize = 16;

/// Checks every crate in `plugin/`.
pub fn check(workspace: &Path) -> anyhow::Result<()> {
    let mut problems = Vec::new();
    for entry in workspace.join("plugin").read_dir()? {
        let folder = entry?.path();
        let library = Library::load(&folder.join("src"))?;
        problems.extend(library.mutual_imports());
        if folder.ends_with("backfill") {
            problems.extend(library.layer_violations(BACKFILL_LAYERS));
        }
    }
    ensure!(problems.is_empty(), "the rules for imports are broken:\n  {}", problems.join("\n  "));
    Ok(())
}

/// A module's path from the crate's root, or any path as it is written.
type Segments = Vec<String>;

/// The modules of one crate that have a file of their own.
struct Library(BTreeMap<Segments, Module>);

#[derive(Default)]
struct Module {
    file: PathBuf,
    children: Vec<String>,
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<String, Segments>,
    /// The paths in the code and in private `use` items. To re-export a name is not to import it.
    paths: Vec<Segments>,
}

impl Library {
    fn load(source: &Path) -> anyhow::Result<Library> {
        let (mut modules, mut unread) = (BTreeMap::new(), vec![Segments::new()]);
        while let Some(name) = unread.pop() {
            let stem = source.join(if name.is_empty() { "lib".to_owned() } else { name.join("/") });
            let file = Some(stem.join("mod.rs")).filter(|file| file.exists()).unwrap_or(stem.with_extension("rs"));
            let parse = || anyhow::Ok(syn::parse_file(&std::fs::read_to_string(&file)?)?);
            let syntax = parse().with_context(|| format!("cannot parse {}", file.display()))?;
            let mut module = Module { file, ..Module::default() };
            module.visit_file(&syntax);
            unread.extend(module.children.iter().map(|child| [&name[..], std::slice::from_ref(child)].concat()));
            modules.insert(name, module);
        }
        Ok(Library(modules))
    }

    /// The module that defines the item at `path`, as written in the module `from`. A path that names a module, or
    /// something outside the crate, has none.
    fn defining_module(&self, from: &[String], path: &[String], aliases_left: usize) -> Option<Segments> {
        let mut at = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            let module = self.0.get(&at)?;
            let is_last = index + 1 == path.len();
            match (name.as_str(), module.aliases.get(name)) {
                ("crate", _) => at.clear(),
                ("super", _) => drop(at.pop()),
                ("self", _) => {}
                // A function may be re-exported under the name of its own module.
                (_, alias) if module.children.contains(name) && !(is_last && alias.is_some()) => at.push(name.clone()),
                (_, Some(alias)) => {
                    let path = [alias, &path[index + 1..]].concat();
                    return self.defining_module(&at, &path, aliases_left.checked_sub(1)?);
                }
                _ => return (index > 0).then_some(at),
            }
        }
        None
    }

    /// Each pair of modules of which the first uses an item of the second.
    fn imports(&self) -> BTreeSet<(Segments, Segments)> {
        let mut imports = BTreeSet::new();
        for (name, module) in &self.0 {
            let targets = module.paths.iter().filter_map(|path| self.defining_module(name, path, MAX_ALIASES));
            imports.extend(targets.filter(|target| target != name).map(|target| (name.clone(), target)));
        }
        imports
    }

    fn mutual_imports(&self) -> Vec<String> {
        let imports = self.imports();
        let mutual = imports.iter().filter(|(from, to)| from < to && imports.contains(&(to.clone(), from.clone())));
        mutual.map(|(from, to)| format!("{} and {} import each other", self.file(from), self.file(to))).collect()
    }

    fn layer_violations(&self, layers: &[(&str, &[&str])]) -> Vec<String> {
        let violation = |(from, to): (Segments, Segments)| {
            let (layer, used) = (from.first()?, to.first()?);
            let allowed = layers.iter().find(|(name, _)| name == layer).map_or(&[][..], |(_, allowed)| allowed);
            (layer != used && !allowed.iter().any(|name| name == used || *name == ANY_MODULE))
                .then(|| format!("{} imports {}, but {layer} may not import {used}", self.file(&from), to.join("::")))
        };
        self.imports().into_iter().filter_map(violation).collect()
    }

    fn file(&self, module: &Segments) -> std::path::Display<'_> {
        self.0[module].file.display()
    }
}

impl Module {
    fn add_use(&mut self, tree: &UseTree, prefix: &[String], is_import: bool) {
        let with = |name: &dyn ToString| [prefix, &[name.to_string()]].concat();
        let (name, path) = match tree {
            UseTree::Path(path) => return self.add_use(&path.tree, &with(&path.ident), is_import),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_use(tree, prefix, is_import)),
            UseTree::Name(name) if name.ident == "self" => (prefix.last().cloned(), prefix.to_vec()),
            UseTree::Name(name) => (Some(name.ident.to_string()), with(&name.ident)),
            UseTree::Rename(rename) => (Some(rename.rename.to_string()), with(&rename.ident)),
            UseTree::Glob(_) => (None, with(&"*")),
        };
        self.aliases.extend(name.map(|name| (name, path.clone())));
        self.paths.extend(is_import.then_some(path));
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(syn::ItemMod { attrs, .. })
            | Item::Use(syn::ItemUse { attrs, .. })
            | Item::Fn(syn::ItemFn { attrs, .. })
            | Item::Impl(syn::ItemImpl { attrs, .. })
                if is_for_tests(attrs) => {}
            Item::Mod(module) if module.content.is_none() => self.children.push(module.ident.to_string()),
            Item::Use(item) => self.add_use(&item.tree, &[], matches!(item.vis, syn::Visibility::Inherited)),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_impl_item_fn(&mut self, function: &syn::ImplItemFn) {
        if !is_for_tests(&function.attrs) {
            visit::visit_impl_item_fn(self, function);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// Most macros, such as `format!` and `ensure!`, take expressions.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        arguments.iter().flatten().for_each(|argument| self.visit_expr(argument));
    }
}

/// Whether the attributes hold `cfg(test)` or `cfg(any(test, ...))`.
fn is_for_tests(attributes: &[Attribute]) -> bool {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    let mut conditions = lists.filter(|list| list.path.is_ident("cfg")).map(|list| list.tokens.to_string());
    conditions.any(|condition| condition == "test" || condition.replace(' ', "").starts_with("any(test,"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn library(files: &[(&str, &str)]) -> Library {
        let scratch = harness::Scratch::new();
        std::fs::create_dir(scratch.join("a")).unwrap();
        files.iter().for_each(|(name, code)| drop(scratch.write(name, code)));
        Library::load(&scratch.join("")).unwrap()
    }

    #[test]
    fn a_parent_may_re_export_its_child_but_not_use_one_that_uses_it() {
        let count = |parent| {
            let child = "use super::Parent; pub struct Child;";
            library(&[("lib.rs", "mod a;"), ("a/mod.rs", parent), ("a/b.rs", child)]).mutual_imports().len()
        };
        assert_eq!(count("mod b; pub use b::Child; struct Parent;"), 0);
        assert_eq!(count("mod b; pub use b::Child; struct Parent(Child);"), 1);
        assert_eq!(count("mod b; struct Parent; fn f() { println!(\"{}\", b::Child); }"), 1);
        assert_eq!(count("mod b; struct Parent; #[cfg(test)] mod tests { use crate::a::b::Child; }"), 0);
    }

    #[test]
    fn imports_are_followed_through_re_exports() {
        let root = "mod a; mod b; pub use a::A; pub use b::B as Renamed;";
        let library = library(&[
            ("lib.rs", root),
            ("a.rs", "use crate::Renamed; pub struct A;"),
            ("b.rs", "pub struct B(crate::A);"),
        ]);
        assert_eq!(library.mutual_imports().len(), 1);
        let [violation] = &library.layer_violations(&[("a", &["b"]), ("b", &[])])[..] else { panic!("expected one") };
        assert!(violation.ends_with("b.rs imports a, but b may not import a"), "{violation}");
    }
}
