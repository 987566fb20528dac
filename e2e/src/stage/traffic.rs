//! Steady requests to the Service `shop` in every member.

use anyhow::{Result, ensure};

use super::{PATIENCE, Stage};
use crate::{Cluster, Load, Mark, Summary, Target};

/// In each member. Part goes through the mesh, and part as kube-proxy would send it.
const MESH_RATE: u32 = 20;
const PLAIN_RATE: u32 = 5;

#[derive(Default)]
pub struct Traffic(Vec<(String, Load)>);

impl Stage {
    pub fn traffic(&self) -> Result<Traffic> {
        self.traffic_to(&self.members, Target::new(&self.namespace, "shop", 8080))
    }

    pub fn traffic_to(&self, clusters: &[&Cluster], target: Target) -> Result<Traffic> {
        let mut traffic = Traffic::default();
        for cluster in clusters {
            traffic.add(cluster, target.clone())?;
            if !target.is_for_traefik() {
                traffic.0.push((cluster.name().to_owned(), cluster.load(target.clone().plain(), PLAIN_RATE)?));
            }
        }
        Ok(traffic)
    }
}

impl Traffic {
    /// Starts more steady requests.
    pub fn add(&mut self, cluster: &Cluster, target: Target) -> Result<()> {
        self.0.push((cluster.name().to_owned(), cluster.load(target, MESH_RATE)?));
        Ok(())
    }

    fn gather(&self, cluster: Option<&str>, read: impl Fn(&Load) -> Summary) -> Summary {
        let loads = self.0.iter().filter(|(name, _)| cluster.is_none_or(|cluster| cluster == name));
        Summary { samples: loads.flat_map(|(_, load)| read(load).samples).collect() }
    }

    pub fn all(&self) -> Summary {
        self.gather(None, Load::summary)
    }

    pub fn in_cluster(&self, name: &str) -> Summary {
        self.gather(Some(name), Load::summary)
    }

    pub fn since(&self, mark: Mark) -> Summary {
        self.gather(None, |load| load.since(mark))
    }

    /// The requests of about the next second, in all members.
    pub async fn sample(&self) -> Result<Summary> {
        let mark = Mark::now();
        futures::future::try_join_all(self.0.iter().map(|(_, load)| load.next(PLAIN_RATE as usize, PATIENCE))).await?;
        Ok(self.since(mark))
    }

    /// Checks that requests are now all served, and by `image` alone.
    pub async fn expect_only(&self, image: &str) -> Result<()> {
        let sample = self.sample().await?;
        ensure!(
            sample.failed() == 0 && sample.to_image(image) == sample.total(),
            "not all served by {image}: {sample}"
        );
        Ok(())
    }

    /// Checks that no request has failed, other than those that a pod of `bad_image` answered.
    pub fn expect_no_loss(&self, bad_image: Option<&str>) -> Result<()> {
        let all = self.all();
        let lost = all.filter(|sample| !sample.is_served() && Some(&*sample.image) != bad_image);
        ensure!(all.total() > 0, "no request was made");
        ensure!(lost.total() == 0, "requests were lost: {lost}, of {all}");
        Ok(())
    }
}
