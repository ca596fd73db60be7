class Scoreboard:
    def __init__(self):
        self.checked = self.missed = 0

    def check(self, name, figure, target, met):
        self.checked += 1
        self.missed += not met
        print(f"{'ok  ' if met else 'MISS'} {name}: {figure} (target: {target})", flush=True)

    def note(self, text):
        print(f"       {text}", flush=True)
