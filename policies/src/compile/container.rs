//! Fits the default limits to the memory that the process may use.

use std::fs::read_to_string;
use std::path::Path;

const MIB: u64 = 1 << 20;
/// The program, its model, its caches, and entries on their way to the store.
const BASE_BYTES: u64 = 384 * MIB;
const CONNECTION_BYTES: u64 = 64 << 10;

#[derive(Debug, PartialEq)]
pub(super) struct DefaultLimits {
    pub(super) max_buffered: u64,
    pub(super) max_connections: usize,
}

impl DefaultLimits {
    pub(super) fn of_this_process() -> Self {
        let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self::within(memory_limit(&groups, Path::new("/sys/fs/cgroup")).unwrap_or(u64::MAX))
    }

    /// Requests, answers and connections get a quarter each. The last is the allocator's slack.
    fn within(limit: u64) -> Self {
        let quarter = limit.saturating_sub(BASE_BYTES) / 4;
        Self {
            max_buffered: quarter.min(512 * MIB),
            max_connections: (quarter / CONNECTION_BYTES).clamp(500, 10_000) as usize,
        }
    }
}

/// The lowest limit of the process's control group and those above it, in version 1 or 2.
fn memory_limit(groups: &str, root: &Path) -> Option<u64> {
    let limit_of = |line: &str| {
        let (folder, file, group) = match line.split_once(':')?.1.split_once(':')? {
            ("", group) => (root.to_owned(), "memory.max", group),
            ("memory", group) => (root.join("memory"), "memory.limit_in_bytes", group),
            _ => return None,
        };
        let read = |group| read_to_string(folder.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_group_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pods/memory.max", "1000\n"),
            ("pods/one/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        assert_eq!(memory_limit("0::/pods/one\n", root.path()), Some(1000));
        assert_eq!(memory_limit("4:memory:/docker/unseen\n1:cpu:/\n", root.path()), Some(500));
        assert_eq!(memory_limit("0::/\n", root.path()), None);
    }

    #[test]
    fn the_defaults_shrink_to_fit_a_gibibyte() {
        let limits =
            |max_buffered, max_connections| DefaultLimits { max_buffered, max_connections };
        assert_eq!(DefaultLimits::within(1024 * MIB), limits(160 * MIB, 2560));
        assert_eq!(DefaultLimits::within(u64::MAX), limits(512 * MIB, 10_000));
    }
}
