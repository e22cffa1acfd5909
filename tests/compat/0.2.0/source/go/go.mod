module example.com/kernel_summary

go 1.24

require cuhost v0.0.0

replace cuhost => ./third_party/cuhost/sdk/go
