package v1alpha1

// PowerStatus is a GPU's power limit, and the range in which it can be set.
type PowerStatus struct {
	// LimitMilliwatts is the limit that the GPU has now.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	LimitMilliwatts int32 `json:"limitMilliwatts,omitempty"`
	// MinMilliwatts is the lowest limit that the GPU allows.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	MinMilliwatts int32 `json:"minMilliwatts,omitempty"`
	// MaxMilliwatts is the highest limit that the GPU allows.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	MaxMilliwatts int32 `json:"maxMilliwatts,omitempty"`
}

// Adjustable reports whether the GPU is known to take a limit. The status may be nil.
func (p *PowerStatus) Adjustable() bool {
	return p != nil && p.LimitMilliwatts > 0 && p.MaxMilliwatts > 0
}
