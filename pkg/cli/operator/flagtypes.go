package operator

import (
	"fmt"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// ranges is a flag that takes addresses and ranges, with commas between them or by being repeated.
type ranges []netip.Prefix

func (r *ranges) Type() string { return "CIDRs" }

func (r *ranges) String() string {
	texts := make([]string, len(*r))
	for i, prefix := range *r {
		texts[i] = prefix.String()
	}
	return strings.Join(texts, ",")
}

func (r *ranges) Set(value string) error {
	for text := range strings.SplitSeq(value, ",") {
		text = strings.TrimSpace(text)
		prefix, err := netip.ParsePrefix(text)
		if addr, notAddress := netip.ParseAddr(text); notAddress == nil {
			prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		if err != nil {
			return fmt.Errorf("%q is not an address or a range, such as 10.1.0.0/16", text)
		}
		*r = append(*r, prefix.Masked())
	}
	return nil
}

// labelSet is a flag that takes key=value, with commas between them or by being repeated.
type labelSet map[string]string

func (l *labelSet) Type() string { return "labels" }

func (l *labelSet) String() string { return labels.Set(*l).String() }

func (l *labelSet) Set(value string) error {
	more, err := labels.ConvertSelectorToLabelsMap(value)
	if err != nil {
		return fmt.Errorf("%q is not labels, such as zone=a,disk=ssd", value)
	}
	*l = labelSet(labels.Merge(labels.Set(*l), more))
	return nil
}
