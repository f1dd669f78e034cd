//! Branch targets and their names.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// A place in a program. Its name is kept in [`Labels`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label(u32);

impl Label {
    /// The label numbered `index`.
    pub const fn new(index: u32) -> Self {
        Self(index)
    }

    /// Its number, counted from zero in order of creation.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// The names of one program's labels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(IndexSet<String, FxBuildHasher>);

impl Labels {
    /// The label called `name`, created if it is new.
    pub fn intern(&mut self, name: &str) -> Label {
        self.get(name).unwrap_or_else(|| Label(self.0.insert_full(name.to_owned()).0 as u32))
    }

    /// A new label called `name`, with a number appended if that is taken.
    pub fn fresh(&mut self, name: &str) -> Label {
        let mut unique = name.to_owned();
        while self.0.contains(&unique) {
            unique = format!("{unique}_{}", self.0.len());
        }
        Label(self.0.insert_full(unique).0 as u32)
    }

    /// The label called `name`.
    pub fn get(&self, name: &str) -> Option<Label> {
        self.0.get_index_of(name).map(|index| Label(index as u32))
    }

    /// The name of `label`, if it was made here.
    pub fn name(&self, label: Label) -> Option<&str> {
        self.0.get_index(label.index()).map(String::as_str)
    }

    /// The number of labels.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
