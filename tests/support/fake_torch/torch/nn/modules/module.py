class Module:
    def __call__(self):
        return self.forward()

    def named_modules(self):
        return [("", self), *vars(self).items()]
