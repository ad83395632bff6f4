//! What could put this machine to sleep in the night, which midwatch cannot prevent.

use std::path::Path;

use super::files::names_in;

const BATTERY: &str = "This machine is on battery. Plug it in.";
const LID: &str = "Leave the lid open: closing it may put this machine to sleep.";

pub fn warnings() -> Vec<&'static str> {
    if cfg!(target_os = "macos") {
        let said = std::process::Command::new("pmset").args(["-g", "batt"]).output();
        let said = said
            .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
            .unwrap_or_default();
        return chosen(said.contains("'Battery Power'"), said.contains("InternalBattery"));
    }
    from_linux(Path::new("/"))
}

fn from_linux(root: &Path) -> Vec<&'static str> {
    let supplies = root.join("sys/class/power_supply");
    let says = |name: &String, file, word| {
        std::fs::read_to_string(supplies.join(name).join(file))
            .is_ok_and(|text| text.trim() == word)
    };
    // A wireless mouse has a battery too.
    let discharging = names_in(&supplies)
        .iter()
        .any(|name| says(name, "status", "Discharging") && !says(name, "scope", "Device"));
    chosen(discharging, !names_in(&root.join("proc/acpi/button/lid")).is_empty())
}

fn chosen(on_battery: bool, has_lid: bool) -> Vec<&'static str> {
    [on_battery.then_some(BATTERY), has_lid.then_some(LID)].into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_machines_own_battery_counts() {
        let root = tempfile::tempdir().unwrap();
        let write =
            |path: &str, text| crate::host::files::replace(&root.path().join(path), text).unwrap();
        write("sys/class/power_supply/mouse/status", "Discharging\n");
        write("sys/class/power_supply/mouse/scope", "Device\n");
        assert!(from_linux(root.path()).is_empty());
        write("sys/class/power_supply/BAT0/status", "Discharging\n");
        write("proc/acpi/button/lid/LID0/state", "open");
        assert_eq!(from_linux(root.path()), [BATTERY, LID]);
    }
}
