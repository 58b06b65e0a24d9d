//! The cores that the process may use.
//!
//! Under `OMP_PROC_BIND`, GNU OpenMP binds the thread that loads it to the first of its *places*, which are sets of
//! cores. Later threads inherit that affinity. The places together are the cores that the process had before.

use std::thread;

/// The number of cores that this process may use, under its affinity and its container's quota.
pub fn available_cores() -> usize {
    on_all_cores(|cores| cores)
}

/// Runs `work`, which is given their number, with the affinity of the process. Threads that it starts keep that.
pub(super) fn on_all_cores<T>(work: impl FnOnce(usize) -> T) -> T {
    #[cfg(target_os = "linux")]
    let _unbound = openmp::Unbound::new();
    work(thread::available_parallelism().map_or(1, usize::from))
}

#[cfg(target_os = "linux")]
mod openmp {
    use std::collections::BTreeSet;
    use std::ffi::c_int;

    use libloading::os::unix::Library;

    /// The variables that turn binding on.
    const BINDING: [&str; 3] = ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"];

    /// While it lives, a thread that OpenMP has bound may run in every place. It holds the cores to return to.
    pub struct Unbound(Vec<c_int>);

    impl Unbound {
        /// `None` unless this thread's affinity is a first place: any other is the user's choice.
        pub fn new() -> Option<Self> {
            BINDING.into_iter().find_map(std::env::var_os)?;
            let bound = affinity();
            // Wheels each bring a copy of the library, and those that load later see only the first place.
            let maps = std::fs::read("/proc/self/maps").ok()?;
            let maps = String::from_utf8_lossy(&maps);
            let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
            let libraries = BTreeSet::from_iter(paths.filter(|path| path.contains("/libgomp")));
            let binders = libraries.into_iter().filter_map(places).filter(|all| all.first() == Some(&bound));
            let cores = Vec::from_iter(binders.flatten().flatten());
            (!cores.is_empty()).then(|| {
                set_affinity(&cores);
                Self(bound)
            })
        }
    }

    impl Drop for Unbound {
        fn drop(&mut self) {
            set_affinity(&self.0);
        }
    }

    /// The cores of each place, ascending, of the loaded OpenMP library at this path.
    fn places(path: &str) -> Option<Vec<Vec<c_int>>> {
        // SAFETY: nothing new is loaded. The signatures are those of OpenMP 4.5, and each place gets its room.
        unsafe {
            let library = Library::open(Some(path), libc::RTLD_NOLOAD | libc::RTLD_LAZY).ok()?;
            let count = library.get::<unsafe extern "C" fn() -> c_int>("omp_get_num_places").ok()?;
            let size = library.get::<unsafe extern "C" fn(c_int) -> c_int>("omp_get_place_num_procs").ok()?;
            let list =
                library.get::<unsafe extern "C" fn(c_int, *mut c_int)>("omp_get_place_proc_ids").ok()?;
            let cores_of = |place| {
                let mut cores = vec![0; size(place) as usize];
                list(place, cores.as_mut_ptr());
                cores
            };
            Some((0..count()).map(cores_of).collect())
        }
    }

    /// The cores that this thread may run on, ascending.
    fn affinity() -> Vec<c_int> {
        // SAFETY: zeros are the empty set, the call is given its size, and the cores are within it.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sched_getaffinity(0, size_of_val(&set), &mut set);
            (0..8 * size_of_val(&set) as c_int).filter(|&core| libc::CPU_ISSET(core as usize, &set)).collect()
        }
    }

    /// The system leaves out the cores that the process's cpuset lacks.
    fn set_affinity(cores: &[c_int]) {
        // SAFETY: as in `affinity`, which finds no core on a machine that has more than a set holds.
        unsafe {
            let mut set = std::mem::zeroed();
            cores.iter().for_each(|&core| libc::CPU_SET(core as usize, &mut set));
            libc::sched_setaffinity(0, size_of_val(&set), &set);
        }
    }
}
