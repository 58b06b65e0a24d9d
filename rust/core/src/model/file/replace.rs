//! Replacing a file whole or not at all, with what an ordinary write would keep: links, owner, group, mode and ACL.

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
    if earlier.as_ref().is_some_and(Metadata::is_dir) {
        // This fails, with the system's own code.
        File::create(path)?;
    }
    require!(earlier.as_ref().is_none_or(Metadata::is_file), "{} is not a regular file", path.display());
    let target = end_of_links(path);
    let folder = target.parent().unwrap_or(&target);
    let draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?.into_temp_path();
    // Without an earlier file, the empty draft shows what a new one gets in this folder.
    let access = Access::of(if earlier.is_some() { &target } else { &draft })?;

    write(&draft)?;
    let written = File::options().write(true).open(&draft)?;
    access.give_to(&written)?;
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

/// Who may do what with a file.
struct Access {
    metadata: Metadata,
    /// Beside an ACL, the mode's group bits are only its mask. Alone they would give the group that much.
    #[cfg(target_os = "linux")]
    acl: Option<Vec<u8>>,
}

#[cfg(target_os = "linux")]
const ACL: &str = "system.posix_acl_access";

impl Access {
    fn of(path: &Path) -> io::Result<Self> {
        Ok(Self {
            metadata: fs::metadata(path)?,
            // A file system without ACLs gives an error.
            #[cfg(target_os = "linux")]
            acl: xattr::get(path, ACL).ok().flatten(),
        })
    }

    /// Only root may give a file away, and only to one of their own groups may anyone else. So the writer may
    /// become the owner, and a group that takes the place of the earlier one gets the rights of others.
    #[cfg(unix)]
    fn give_to(&self, file: &File) -> io::Result<()> {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

        let has_group = fchown(file, None, Some(self.metadata.gid())).is_ok();
        fchown(file, Some(self.metadata.uid()), None).ok();
        #[cfg(target_os = "linux")]
        match &self.acl {
            Some(acl) => xattr::FileExt::set_xattr(file, ACL, acl)?,
            // The draft may have inherited one from the folder.
            None => drop(xattr::FileExt::remove_xattr(file, ACL)),
        }
        let mode = self.metadata.mode();
        let mode = if has_group { mode } else { mode & !0o070 | (mode & 0o007) << 3 };
        file.set_permissions(PermissionsExt::from_mode(mode))
    }

    #[cfg(not(unix))]
    fn give_to(&self, file: &File) -> io::Result<()> {
        file.set_permissions(self.metadata.permissions())
    }
}
