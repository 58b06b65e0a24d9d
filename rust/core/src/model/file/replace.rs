//! Replacing a file whole or not at all, with what an ordinary write would keep: links, owner, group and mode.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::base::{Result, require};

/// Has `write` fill a draft at the path that it is given, and moves that over the file once it is on the disk.
pub fn replace(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let earlier = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        found => Some(found?),
    };
    require!(earlier.as_ref().is_none_or(Metadata::is_file), "{} is not a regular file", path.display());
    let target = end_of_links(path);
    let folder = target.parent().unwrap_or(&target);
    let draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?.into_temp_path();
    // Without an earlier file, the empty draft shows what a new one gets in this folder.
    let model = earlier.map_or_else(|| fs::metadata(&draft), Ok)?;

    write(&draft)?;
    let written = File::options().write(true).open(&draft)?;
    copy_access(&model, &written)?;
    written.sync_all()?;
    drop(written);
    Ok(draft.persist(&target).map_err(|failure| failure.error)?)
}

/// Where a chain of links that has no loop ends. Unlike `canonicalize`, it needs no file there.
fn end_of_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    while let Ok(next) = fs::read_link(&path) {
        path.pop();
        path.push(next);
    }
    path
}

/// Only root may give a file away, and only to one of their own groups may anyone else. So the writer may
/// become the owner, and a group that takes the place of the earlier one gets the rights of others.
#[cfg(unix)]
fn copy_access(model: &Metadata, file: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    let mode = model.mode();
    let has_group = fchown(file, None, Some(model.gid())).is_ok();
    fchown(file, Some(model.uid()), None).ok();
    file.set_permissions(PermissionsExt::from_mode(if has_group {
        mode
    } else {
        mode & !0o070 | (mode & 0o007) << 3
    }))
}

#[cfg(not(unix))]
fn copy_access(model: &Metadata, file: &File) -> io::Result<()> {
    file.set_permissions(model.permissions())
}
