//! Kubeconfigs with inline credentials.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};

#[derive(Clone, Debug)]
pub struct Kubeconfig {
    /// The name of its only cluster, user and context.
    pub name: String,
    pub server: String,
    /// In PEM.
    pub ca: String,
    pub token: String,
}

impl Kubeconfig {
    pub fn text(&self) -> String {
        let Self { name, server, token, .. } = self;
        let ca = BASE64_STANDARD.encode(&self.ca);
        format!(
            "\
apiVersion: v1
kind: Config
current-context: {name}
contexts:
  - name: {name}
    context:
      cluster: {name}
      user: {name}
clusters:
  - name: {name}
    cluster:
      server: {server}
      certificate-authority-data: {ca}
users:
  - name: {name}
    user:
      token: \"{token}\"
"
        )
    }

    /// An HTTP client that trusts this cluster. Each request needs the token, and a timeout unless it is a watch.
    pub fn client(&self) -> Result<reqwest::Client> {
        crate::net::client(Some(&self.ca))
    }

    /// Writes a file that only its owner can read.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        file.and_then(|mut file| file.write_all(self.text().as_bytes()))
            .with_context(|| format!("writing {}", path.display()))
    }
}
