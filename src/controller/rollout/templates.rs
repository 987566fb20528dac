//! Reads a Rollout's templates from the hub, and expands them.

use std::{collections::HashMap, sync::Arc};

use super::namespaces;
use crate::controller::supervisor::Task;
use tidegate_api::{
    Message, Note, Reason, RolloutSpec, RolloutStatus, TemplateCopy, TemplateId, TemplateKind, expansion, object::Kind,
};
use tidegate_cluster::{Cluster, Reader};
use tidegate_reconcile::{
    EXTENSIONS,
    context::{CacheMiss, CacheResult, ClusterReader},
};
use tidegate_release::inheritance::{self, Expanded};

pub struct Templates {
    task: Task,
    /// Keeps open the watches on the namespaces of its templates.
    template_watches: HashMap<String, Arc<Cluster>>,
    /// The latest result, and the spec as written that it came from.
    last: Option<(Arc<RolloutSpec>, Arc<Expanded>)>,
}

impl Templates {
    pub fn new(task: Task) -> Templates {
        Templates { task, template_watches: HashMap::new(), last: None }
    }

    /// `None` until the hub has listed its templates.
    pub fn expand(&mut self, written: &Arc<RolloutSpec>, status: &RolloutStatus) -> Option<Arc<Expanded>> {
        let expanded = match written.policy().uses_templates() {
            true => self.inherit(written, status)?,
            false => Arc::new(Expanded { spec: written.clone(), fault: None, inherited: None }),
        };
        if expanded.fault.is_none() {
            let copies = || expanded.inherited.iter().flat_map(|inherited| &inherited.copies);
            self.template_watches.retain(|namespace, _| copies().any(|copy| copy.id.namespace == *namespace));
        }
        self.last = Some((written.clone(), expanded.clone()));
        Some(expanded)
    }

    /// Whether the members may be reconciled with the latest result.
    pub fn may_act(&self, status: &RolloutStatus) -> bool {
        self.last.as_ref().is_none_or(|(_, last)| last.may_act(status))
    }

    fn inherit(&mut self, written: &Arc<RolloutSpec>, status: &RolloutStatus) -> Option<Arc<Expanded>> {
        let kept = inheritance::kept_copies(status);
        let (last, namespace, mut loading) = (self.last.clone(), self.task.namespace.clone(), false);
        let mut find = |id: &TemplateId| match kept.iter().find(|copy| copy.id == *id) {
            Some(copy) => Ok(copy.clone()),
            None => self.read(id).unwrap_or_else(|unknown| {
                loading |= matches!(unknown, CacheMiss::Loading);
                let error =
                    if let CacheMiss::Failed(error) = unknown { error.to_message() } else { Message::default() };
                Err((Reason::ReadFailed, error.after("can't be read: ")))
            }),
        };
        // In most reconciles nothing has changed.
        if let Some((_, last)) = last.as_ref().filter(|(from, last)| from == written && last.fault.is_none())
            && last.inherited.iter().flat_map(|known| &known.copies).all(|copy| find(&copy.id).as_ref() == Ok(copy))
        {
            return Some(last.clone());
        }
        let outcome = expansion::inherit(written.policy(), &namespace, &mut find)
            .map_err(Note::from)
            .and_then(|inherited| Ok((expansion::checked(written, &inherited, &EXTENSIONS)?, inherited)));
        let expanded = match outcome {
            Ok((spec, inherited)) => Expanded { spec: Arc::new(spec), fault: None, inherited: Some(inherited) },
            Err(_) if loading => return None,
            Err(fault) => Expanded::after_fault(fault, written, last.as_ref().map(|(_, last)| &**last), status),
        };
        Some(Arc::new(expanded))
    }

    fn read(&mut self, id: &TemplateId) -> CacheResult<Result<TemplateCopy, (Reason, Message)>> {
        let kind = match id.kind {
            TemplateKind::AnalysisTemplate => Kind::AnalysisTemplate,
            TemplateKind::RolloutTemplate => Kind::RolloutTemplate,
        };
        let hub = namespaces::hub_for(&self.task.context, &id.namespace);
        self.template_watches.insert(id.namespace.clone(), hub.clone());
        let reader = Reader::new(&hub, &self.task.signal);
        let remedy = match reader.get(kind, &id.namespace, &id.name)? {
            Some(object) => return Ok(Ok(TemplateCopy::of(id, &object))),
            None if reader.serves(kind)? => "create it, or correct the name".into(),
            None => format!("install the CRD {}, and create it", kind.crd_name()),
        };
        Ok(Err((Reason::TemplateMissing, Message::new("does not exist", remedy))))
    }
}
