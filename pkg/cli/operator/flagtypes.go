package operator

import (
	"fmt"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// prefixList is a flag that takes addresses and CIDR ranges. It takes several with commas, or by being repeated.
type prefixList []netip.Prefix

func (l *prefixList) Type() string { return "CIDRs" }

func (l *prefixList) String() string {
	texts := make([]string, len(*l))
	for i, prefix := range *l {
		texts[i] = prefix.String()
	}
	return strings.Join(texts, ",")
}

func (l *prefixList) Set(value string) error {
	for text := range strings.SplitSeq(value, ",") {
		text = strings.TrimSpace(text)
		prefix, err := netip.ParsePrefix(text)
		if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
			prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		if err != nil {
			return fmt.Errorf("%q is not an address or a range, such as 10.1.0.0/16", text)
		}
		*l = append(*l, prefix.Masked())
	}
	return nil
}

// labelSet is a flag that takes key=value pairs. It takes several with commas, or by being repeated.
type labelSet map[string]string

func (l *labelSet) Type() string { return "labels" }

func (l *labelSet) String() string { return labels.Set(*l).String() }

func (l *labelSet) Set(value string) error {
	more, err := labels.ConvertSelectorToLabelsMap(value)
	if err != nil {
		return fmt.Errorf("%q is not a list of labels, such as zone=a,disk=ssd", value)
	}
	*l = labelSet(labels.Merge(labels.Set(*l), more))
	return nil
}
