package main

import (
	"cmp"
	"maps"
	"slices"

	"cuhost"
)

var (
	top     = cuhost.NewOption("top", "How many kernels to list", 20)
	calls   = map[string]uint64{}
	totalNs = map[string]uint64{}
)

func init() {
	cuhost.Register(cuhost.Plugin{
		Name:    "kernel_summary",
		About:   "GPU time by kernel.",
		Kinds:   []cuhost.Kind{cuhost.KindKernel},
		OnBatch: count,
		Report:  summarize,
	})
}

func count(batch *cuhost.Batch) error {
	for kernel := range batch.Kernels().All() {
		calls[kernel.Name()]++
		totalNs[kernel.Name()] += kernel.Duration()
	}
	return nil
}

func summarize(report *cuhost.Report) error {
	names := slices.SortedFunc(maps.Keys(calls), func(a, b string) int {
		return cmp.Or(cmp.Compare(totalNs[b], totalNs[a]), cmp.Compare(a, b))
	})
	report.Table("kernels",
		cuhost.KeyColumn("name"),
		cuhost.TotalColumn("calls", cuhost.UnitCount),
		cuhost.TotalColumn("total_ns", cuhost.UnitNs).HigherIsWorse())
	for _, name := range names[:min(top.Value(), len(names))] {
		report.Row(name, calls[name], totalNs[name])
	}
	return nil
}

// The host calls the functions above, and never this one.
func main() {}
