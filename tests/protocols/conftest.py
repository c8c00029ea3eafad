from runs import blank_plots, modelled, real_plots  # noqa: F401
