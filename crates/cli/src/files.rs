//! Reading users' files within a size limit, and replacing files atomically, but none that was read.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempPath;

use crate::lent;

/// The largest assembly file or code object that is read, in MiB.
pub(crate) const PROGRAM_LIMIT_MIB: u64 = 64;

thread_local! {
    /// The real paths of the files that the running command has read.
    static INPUTS: RefCell<HashSet<PathBuf>> = RefCell::default();
}

/// Starts a command, which has read nothing yet.
pub(crate) fn forget_inputs() {
    INPUTS.take();
}

/// Keeps the command from replacing the file at `path`. [`read`] does that by itself.
pub(crate) fn protect(path: &Path) {
    INPUTS.with_borrow_mut(|inputs| inputs.extend(path.canonicalize()));
}

/// Lets the command replace the input at `path`, because that is its job.
pub(crate) fn allow_replacing(path: &Path) {
    INPUTS.with_borrow_mut(|inputs| path.canonicalize().map(|path| inputs.remove(&path))).ok();
}

/// Whether writing `contents` to `path` would lose an input.
fn would_lose_input(path: &Path, contents: &[u8]) -> bool {
    let is_input = |path: PathBuf| INPUTS.with_borrow(|inputs| inputs.contains(&path));
    path.canonicalize().is_ok_and(is_input) && !fs::read(path).is_ok_and(|old| old == contents)
}

/// The bytes of a file of at most `limit_mib`.
pub(crate) fn read(path: &Path, limit_mib: u64) -> Result<Vec<u8>> {
    let limit = limit_mib << 20;
    let on_disk = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
        protect(path);
        io::Result::Ok(bytes)
    };
    let bytes = lent::read(path).map_or_else(on_disk, Ok);
    let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= limit,
        "{} is larger than the limit of {limit_mib} MiB",
        path.display()
    );
    tracing::info!(path = %path.display(), bytes = bytes.len(), "read");
    Ok(bytes)
}

/// The text of a file's bytes.
pub(crate) fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// The text of a file of at most `limit_mib`.
pub(crate) fn read_text(path: &Path, limit_mib: u64) -> Result<String> {
    read(path, limit_mib).map(|bytes| decode(&bytes))
}

/// Whether the name of `path` has one of these extensions, in any letter case.
pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|ending| extensions.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

/// Replaces a file, making its folder if need be. A reader sees the old contents or the new.
pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    write_all(&[(path.to_owned(), contents.as_ref())]).map(drop)
}

/// Replaces several files, none of them before all have been written out, and gives their names.
pub(crate) fn write_all(files: &[(PathBuf, impl AsRef<[u8]>)]) -> Result<Vec<String>> {
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    let (mut seen, mut names) = (HashMap::new(), Vec::new());
    let (mut staged, mut streams) = (Vec::new(), Vec::new());
    for (path, contents) in files {
        let contents = contents.as_ref();
        if lent::write(path, contents) {
            continue;
        }
        // Renaming would replace a link, device or pipe instead of writing through it.
        let destination = fs::canonicalize(path).or_else(|_| std::path::absolute(path));
        let destination = destination.with_context(|| cannot_write(path))?;
        if let Some(earlier) = seen.insert(destination.clone(), contents) {
            ensure!(earlier == contents, "two outputs would go to {}; rename one", path.display());
            continue;
        }
        ensure!(!path.is_dir(), "{}: it is a folder", cannot_write(path));
        if path.symlink_metadata().is_ok() && !path.is_file() {
            streams.push((path, contents));
        } else {
            let file = stage(&destination, contents).with_context(|| cannot_write(path))?;
            // Only now do all the folders exist that a path such as `new/../kernel.s` passes through.
            ensure!(
                !would_lose_input(&destination, contents),
                "{} is an input of this command, and writing would replace it; choose another place for the output",
                path.display()
            );
            staged.push((file, destination));
        }
        names.push(path.display().to_string());
    }
    for (path, contents) in streams {
        ignore_closed_pipe(fs::write(path, contents)).with_context(|| cannot_write(path))?;
    }
    for (file, path) in staged {
        file.persist(&path)
            .map_err(|failure| failure.error)
            .with_context(|| cannot_write(&path))?;
        tracing::info!(path = %path.display(), "wrote");
    }
    Ok(names)
}

/// A reader that has seen enough, such as `head`, is no fault.
pub(crate) fn ignore_closed_pipe(result: io::Result<()>) -> io::Result<()> {
    result.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )
}

/// A file beside `path`, with the permissions of the one that it will replace.
fn stage(path: &Path, contents: &[u8]) -> Result<TempPath> {
    let folder = path.parent().unwrap_or(path);
    if let Some(file) = folder.ancestors().find(|it| it.exists() && !it.is_dir()) {
        bail!("{} is a file, not a folder", file.display());
    }
    fs::create_dir_all(folder)?;
    // `File::create_new` gives ordinary permissions, where a temporary file's would be private.
    let mut file = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
    if let Ok(old) = path.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(contents)?;
    Ok(file.into_temp_path())
}
