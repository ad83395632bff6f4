//! `install-watchdog` and `uninstall-watchdog`.

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::place::Place;
use super::{control, doctor};
use crate::daemon::client;
use crate::daemon::protocol::Request;
use crate::host::environment;
use crate::host::service::{Manager, Service};

pub async fn install(place: &Place, manager: Manager, print: bool) -> Result<ExitCode> {
    let (home, service) = (&place.home, Service::new(manager, &place.home)?);
    if print {
        say!("{}", service.definition(home)?.trim_end());
        return Ok(ExitCode::SUCCESS);
    }
    service.check_manager().await?;
    let log = format!(
        "the service did not start. See {}, or take it out again: midwatch uninstall-watchdog",
        home.daemon_log().display()
    );
    service.install(home).await.context(log)?;
    say!("Installed {}, and started it.", service.file.display());
    if let Some(command) = service.linger_command().await {
        match service.try_to_linger().await {
            true => say!("Lingering is now on, so it starts at boot and outlasts a logout."),
            false => say!("It stops when you log out, with its workers, until you run: {command}"),
        }
    }
    if let Some(command) = service.rival() {
        say!(
            "egregore's watchdog is installed too, and would start its own agents. To turn it off: {command}"
        );
    }
    say!("\nSelf-test, from inside the service:");
    let request =
        Request::SelfTest { folder: place.folder.clone(), variables: environment::current() };
    let findings: Vec<doctor::Line> =
        serde_json::from_value(client::request(home, &request).await?.findings)?;
    doctor::show(&findings)?;
    if !doctor::passes(&findings) {
        say!(
            "\nThe service is installed, but a night would fail. Put that right, and run this again."
        );
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn uninstall(place: &Place) -> Result<()> {
    let Some(service) = Service::installed(&place.home) else {
        return super::print("The service is not installed for this home.");
    };
    control::stop_daemon(place).await?;
    service.uninstall(&place.home).await?;
    say!(
        "Removed {}. Items, branches and {} are kept.",
        service.file.display(),
        place.home.root.display()
    );
    Ok(())
}
