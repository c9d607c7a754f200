"""The parts that `learner.model` puts together: inputs, backbones and classifiers."""
