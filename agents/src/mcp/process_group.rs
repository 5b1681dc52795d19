//! A child and all that it starts. A wrapper such as `npx` may exit and leave its server running.

use rustix::process::{Pid, Signal, kill_process_group};

/// Kills the group when it is dropped.
pub(super) struct ProcessGroup(pub(super) Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // This fails only if all of it has exited.
        _ = kill_process_group(self.0, Signal::KILL);
    }
}
