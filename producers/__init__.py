"""Where images and labels come from: data sets, the replay plan, delay models, the injector."""
