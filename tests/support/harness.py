"""The plugin's methods, run as another harness would: by pluggy, without the host."""

import pluggy

from herml_plugin import plugin
from herml_protocols import hookspecs
from herml_protocols.hookspecs import LocalContext, Supervision

MANAGER = pluggy.PluginManager("herml")
MANAGER.add_hookspecs(hookspecs)
MANAGER.register(plugin)
METHODS = {method.name: method for method in MANAGER.hook.herml_methods()[0] if not method.encoder}


def create(kind, name, **options):
    """The part, with those of the options that it has."""
    part = next(part for part in getattr(MANAGER.hook, f"herml_{kind}")()[0] if part.name == name)
    return part.create(**{o.name: options[o.name] for o in part.options if o.name in options})


class Fitted:
    def __init__(self, name, sets=None, supervision=None, ctx=None, learner=None, **options):
        method, self.ctx = METHODS[name], ctx or LocalContext(jobs=4)
        options = {**method.defaults, **options}
        self.modeler = create("set_modelers", method.modeler, **options)
        self.matcher = create("matchers", method.matcher, **options)
        self.metric = None
        if method.learner and sets is not None:
            self.learner = create("metric_learners", learner or method.learner, **options)
            if not isinstance(supervision, Supervision):
                supervision = Supervision.from_labels(supervision)
            models = self.modeler.model(sets, self.ctx)
            with hookspecs.single_threaded_blas():
                self.metric = self.learner.fit(models, supervision, self.ctx)

    def embed(self, sets):
        models = self.modeler.model(sets, self.ctx)
        return self.metric.transform(models, self.ctx) if self.metric else models

    def scores(self, probes, gallery, pairs=None):
        templates = self.matcher.enroll(self.embed(gallery), self.ctx)
        return self.matcher.score(self.embed(probes), templates, self.ctx, pairs)

    def distance(self, probe, template):
        return -self.scores([probe], [template])[0, 0]
