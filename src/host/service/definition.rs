//! The unit or the plist. It names the program and the home, and holds nothing else of the user's.

use anyhow::{Result, bail};
use minijinja::{Environment, context};

use super::{Manager, Service};
use crate::host::home::Home;
use crate::problem::Problem;
use crate::text;

impl Service {
    pub fn definition(&self, home: &Home) -> Result<String> {
        let (program, home) = (self.program.to_string_lossy(), home.root.to_string_lossy());
        if format!("{program}{home}").contains(char::is_control) {
            bail!(Problem::new(
                "the path of midwatch or its home holds a control character",
                "move it to a plainer path"
            ));
        }
        let (template, escape): (_, fn(&str) -> String) = match self.manager {
            Manager::Launchd => (include_str!("../../../launchd/midwatch.plist.j2"), text::xml),
            Manager::Systemd if program.contains(['"', '\'', '\\']) => {
                bail!(Problem::new(
                    format!(
                        "systemd cannot start {program}, whose path holds a quote or a backslash"
                    ),
                    "install midwatch at a plainer path"
                ))
            }
            Manager::Systemd => (include_str!("../../../systemd/midwatch.service.j2"), |value| {
                text::escaped(value, "\"\\").replace('%', "%%")
            }),
        };
        let values = context! { name => self.name.clone(), program => escape(&program), home => escape(&home) };
        Ok(Environment::new().render_str(template, values)? + "\n")
    }
}
