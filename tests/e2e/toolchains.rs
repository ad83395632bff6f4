//! Real projects with a dependency, under the default profile and only what `init` detects.
//! The stand-in serves each registry on loopback, which `setup` can reach and nothing else can.

use std::path::Path;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::api::{Api, bash, done, report};
use crate::support::world::{World, tools_folder, write};
use crate::support::{assert_has, sealed};

/// For the first item, the agent runs the project's check (which is red), makes `edit`, and runs it
/// again. For the second, it adds a dependency with `add`, and uses it once it is installed.
fn serve(world: &mut World, edit: &'static str, add: &'static str) -> Api {
    world.serve(move |request| {
        let check = request
            .prompt
            .lines()
            .find_map(|line| line.strip_prefix("- `"))
            .unwrap()
            .trim_end_matches('`');
        let installed = request.prompt.contains("dependencies are installed");
        match (request.item == "wrk_001", installed, request.round) {
            (true, _, 0) | (false, true, 0) => bash(&format!("{check}; echo EXIT=$?")),
            (true, _, 1) => bash(&format!("{edit}; {check}; echo EXIT=$?")),
            (false, false, 0) => bash(add),
            (false, false, _) => report(json!({"status": "continue"})),
            _ => done(),
        }
    })
}

/// `changed` are the files of the first item, and those of the second.
fn work(world: &World, api: &Api, check: &str, changed: [&[&str]; 2]) {
    assert_has(&world.midwatch(&["init"]).ok(), &[check]);
    world
        .midwatch(&["run", "Make the test pass", "--allow-red", "--bounded", "--pipeline", "task"])
        .ok();
    let requests = api.requests();
    assert!(!requests[1].results[0].contains("EXIT=0"), "{:?}", requests[1].results);
    assert_has(&requests[2].results[0], &["EXIT=0"]);
    assert_eq!(world.item(1)["checks"], json!([check]));
    assert_eq!(world.changed_files(1), changed[0], "build output is not committed");

    world.midwatch(&["merge", "1"]).ok();
    world.midwatch(&["run", "Add a dependency", "--bounded", "--pipeline", "task"]).ok();
    assert_has(&api.requests().pop().unwrap().results[0], &["EXIT=0"]);
    assert_eq!(world.item(2)["failures"], json!([]));
    assert_eq!(world.changed_files(2), changed[1]);
}

fn archive(world: &World, folder: &str, files: &[(&str, &str)]) -> Vec<u8> {
    files.iter().for_each(|(name, content)| write(&world.root.join(folder).join(name), content));
    world.sh(&format!("cd .. && tar czf archive {folder}"));
    std::fs::read(world.root.join("archive")).unwrap()
}

/// Lets a version manager's shims find their toolchains from a scratch HOME.
fn keep_toolchain(world: &mut World, variable: &str, folder: &str) {
    let usual = Path::new(&std::env::var("HOME").unwrap()).join(folder);
    world.set(variable, std::env::var(variable).unwrap_or(usual.display().to_string()));
}

#[test]
fn cargo() {
    sealed(|| {
        let manifest = |name: &str| {
            format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n")
        };
        let mut world = World::new(&[
            ("Cargo.toml", &(manifest("app") + "[dependencies]\nanswer = '1'\n")),
            ("src/lib.rs", "#[test]\nfn right() { assert_eq!(answer::get(), 41); }\n"),
        ]);
        keep_toolchain(&mut world, "RUSTUP_HOME", ".rustup");
        let add = "echo \"more = '1'\" >> Cargo.toml; echo '#[test] fn more() { more::get(); }' >> src/lib.rs";
        let api = serve(&mut world, "sed -i s/41/42/ src/lib.rs", add);
        api.publish("/index/config.json", json!({"dl": format!("{}/crates", api.url)}).to_string());
        for name in ["answer", "more"] {
            let package = archive(
                &world,
                &format!("{name}-1.0.0"),
                &[("Cargo.toml", &manifest(name)), ("src/lib.rs", "pub fn get() -> u8 { 42 }")],
            );
            let checksum: String =
                Sha256::digest(&package).iter().map(|byte| format!("{byte:02x}")).collect();
            let entry = json!({"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum});
            api.publish(
                &format!("/index/{}/{}/{name}", &name[..2], &name[2..4]),
                entry.to_string(),
            );
            api.publish(&format!("/crates/{name}/1.0.0/download"), package);
        }
        let mirror = format!(
            "[source.crates-io]\nreplace-with = 'local'\n[source.local]\nregistry = 'sparse+{}/index/'\n",
            api.url
        );
        write(&world.root.join("user/.cargo/config.toml"), &mirror);
        work(
            &world,
            &api,
            "cargo test",
            [&["src/lib.rs"], &["Cargo.lock", "Cargo.toml", "src/lib.rs"]],
        );
    });
}

#[test]
fn npm() {
    sealed(|| {
        let manifest = json!({"name": "app", "scripts": {"test": "node test.js"}, "dependencies": {"answer": "1"}});
        let mut world = World::new(&[
            ("package.json", &manifest.to_string()),
            ("test.js", "require('assert').equal(require('answer'), 41)\n"),
        ]);
        let api = serve(
            &mut world,
            "sed -i s/41/42/ test.js",
            "npm pkg set dependencies.more=1; echo \"require('more')\" >> test.js",
        );
        for name in ["answer", "more"] {
            let mut version = json!({"name": name, "version": "1.0.0"});
            let package = archive(
                &world,
                "package",
                &[("package.json", &version.to_string()), ("index.js", "module.exports = 42")],
            );
            api.publish(&format!("/{name}.tgz"), package);
            version["dist"] = json!({"tarball": format!("{}/{name}.tgz", api.url)});
            api.publish(&format!("/{name}"), json!({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}).to_string());
        }
        // A private registry, whose address only `setup` can know: it is in a secret variable.
        world.set("NPM_TOKEN", api.url.trim_start_matches("http://"));
        write(
            &world.root.join("user/.npmrc"),
            "registry=http://${NPM_TOKEN}\naudit=false\nomit-lockfile-registry-resolved=true\n",
        );
        work(
            &world,
            &api,
            "npm test",
            [&["test.js"], &["package-lock.json", "package.json", "test.js"]],
        );
    });
}

#[test]
fn pytest() {
    sealed(|| {
        let mut world = World::new(&[
            ("requirements.txt", "six\n"),
            (
                "tests/test_text.py",
                "import six\n\ndef test_text():\n    assert six.ensure_str(b'42') == '41'\n",
            ),
        ]);
        keep_toolchain(&mut world, "PYENV_ROOT", ".pyenv");
        let api = serve(
            &mut world,
            "sed -i \"s/'41'/str(42)/\" tests/test_text.py",
            "echo idna >> requirements.txt; echo 'import idna' >> tests/test_text.py",
        );
        let mut index = String::new();
        for wheel in tools_folder().join("wheels").read_dir().unwrap().flatten() {
            let name = wheel.file_name().into_string().unwrap();
            api.publish(&format!("/wheels/{name}"), std::fs::read(wheel.path()).unwrap());
            index += &format!("<a href=\"{name}\">{name}</a>\n");
        }
        api.publish("/wheels/", index);
        world.set("PIP_NO_INDEX", "1");
        world.set("PIP_FIND_LINKS", format!("{}/wheels/", api.url));
        work(
            &world,
            &api,
            ".venv/bin/python -m pytest",
            [&["tests/test_text.py"], &["requirements.txt", "tests/test_text.py"]],
        );
    });
}
