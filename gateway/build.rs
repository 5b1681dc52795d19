//! Takes plotly.js from the `plotly` crate and compresses it for the dashboard, so that building
//! Usher needs no Node.

use std::env;
use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("PROFILE")? == "release" {
        // A file that is new to the dashboard must be embedded too.
        println!("cargo::rerun-if-changed=dashboard");
    }
    let tags = plotly::Plot::offline_js_sources();
    let script = tags.split_once('>').and_then(|(_, rest)| rest.split_once("</script>"));
    let (script, _) = script.ok_or("the plotly crate holds no script")?;

    let file = File::create(Path::new(&env::var("OUT_DIR")?).join("plotly.js.gz"))?;
    let mut compressed = GzEncoder::new(file, Compression::default());
    compressed.write_all(script.as_bytes())?;
    Ok(compressed.finish().map(drop)?)
}
