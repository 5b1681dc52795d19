//! Has a release build embed a file that is new to the dashboard. A debug build reads the folder itself.

fn main() {
    let is_release = std::env::var("PROFILE").is_ok_and(|profile| profile == "release");
    println!("cargo::rerun-if-changed={}", if is_release { "dashboard" } else { "build.rs" });
}
